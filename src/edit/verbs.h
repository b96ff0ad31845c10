#pragma once

#include <span>
#include <string>

#include "edit/draft.h"
#include "tensorgraft/edit.h"

namespace tensorgraft {

inline constexpr std::string_view keep_verb = "keep";
inline constexpr std::string_view rules_verb = "rules";

struct EditCall {
  Draft& draft;
  /// As many as the syntax names; for `keep`, the globs of all its neighbours.
  std::span<const std::string> arguments;
  Overflow overflow;
};

struct Verb {
  EditSyntax syntax;
  /// Null for `rules`, which is replaced by its lines before any edit is applied.
  void (*apply)(const EditCall& call);
};

/// Flags, rules files and help all come from this table.
std::span<const Verb> verbs();

}  // namespace tensorgraft
