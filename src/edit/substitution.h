#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tensorgraft {

/// A Perl-style regular expression and what replaces each match. For one thread at a time.
class Substitution {
 public:
  /// `replacement` names groups as `\1`, `$1`, `${1}` or `\g<name>`. Throws invalid_argument.
  Substitution(const std::string& pattern, std::string_view replacement);
  ~Substitution();

  /// Empty when nothing matches.
  std::optional<std::string> apply(std::string_view text) const;

 private:
  struct Compiled;
  std::unique_ptr<Compiled> compiled_;
  std::string replacement_;
};

}  // namespace tensorgraft
