#pragma once

#include <span>
#include <string>

#include "edit/editor.h"
#include "tensorgraft/edit.h"

namespace tensorgraft {

inline constexpr std::string_view keep_verb = "keep";
inline constexpr std::string_view rules_verb = "rules";

struct EditCall {
  Editor& editor;
  /// As many as the syntax names; for `keep`, the globs of all its neighbours.
  std::span<const std::string> arguments;
  Overflow overflow;
};

/// How an edit's first argument chooses the entries that it bears on.
enum class Scope : std::uint8_t {
  all,     ///< The edit may look at every entry.
  node,    ///< It is the start of their names.
  names,   ///< It is a pattern or a glob.
  shapes,  ///< It is a pattern, and torch's optimizer state follows the edit.
  cast,    ///< It may have a glob before `=`.
  regex,   ///< It is a regular expression.
};

/// The text that all names or labels that the edit matches start with, for Editor::focus().
std::string prefix_of(Scope scope, const EditCall& call);

struct Verb {
  EditSyntax syntax;
  /// Null for `rules`, which is replaced by its lines before any edit is applied.
  void (*apply)(const EditCall& call);
  Scope scope = Scope::all;
  /// Whether the first argument is a path, which a rules file gives from its own folder.
  bool takes_path = false;
};

/// Whether the edit has a first argument, and its verb takes that for a path.
bool has_path(const Edit& edit);

/// Flags, rules files and help all come from this table.
std::span<const Verb> verbs();

namespace edits {

// names.cpp
void root(const EditCall& call);
void rename_prefix(const EditCall& call);
void strip_prefix(const EditCall& call);
void unwrap(const EditCall& call);
void move(const EditCall& call);
void sub(const EditCall& call);
void rename(const EditCall& call);

// selecting.cpp
void keep(const EditCall& call);
void drop(const EditCall& call);
void drop_optimizer(const EditCall& call);
void cast_to(const EditCall& call);

// quantized/dequantize.cpp
void dequantize(const EditCall& call);

// shapes.cpp
void transpose(const EditCall& call);
void permute(const EditCall& call);
void reshape(const EditCall& call);
void slice(const EditCall& call);
void resize(const EditCall& call);
void repartition(const EditCall& call);

// rotary.cpp
void rotary(const EditCall& call);

// interpolation.cpp
void interpolate(const EditCall& call);

// joins.cpp
void copy(const EditCall& call);
void split(const EditCall& call);
void concat(const EditCall& call);
void stack(const EditCall& call);
void unstack(const EditCall& call);

// compute/
void with(const EditCall& call);
void compute(const EditCall& call);

// adapters/
void lora(const EditCall& call);
void lora_alpha(const EditCall& call);
void fold(const EditCall& call);

}  // namespace edits

}  // namespace tensorgraft
