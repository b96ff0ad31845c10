#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Globs, which select names. `*` matches any text, separators included, and `?` one character.
// Lists such as `{q,k*}`, ranges such as `{0..5}` and escapes are those of patterns. A glob also
// matches with its braces and backslashes as plain characters, since names may hold them.

namespace tensorgraft {

bool glob_matches(std::string_view glob, std::string_view name);
/// Whether the glob matches the name without the help of a wildcard.
bool glob_spells_out(std::string_view glob, std::string_view name);

/// A glob that selects just this name. Most names are their own.
std::string escape_glob(std::string_view name);

/// The text that every match of a glob, or of a pattern, starts with.
inline std::string_view literal_prefix(std::string_view glob) {
  return glob.substr(0, glob.find_first_of("*?{\\"));
}

/// Why the braces of a glob can only be plain characters. Empty if there is no such reason.
std::string fault_in_braces(std::string_view glob);

/// Whether a glob selects any of the things that the caller has.
using SelectsAny = std::function<bool(std::string_view glob)>;

/// The glob with one of its lists narrowed to one item, for each item of each list and for both
/// ends of each range. Empty if the glob is meant for names that hold its braces.
/// Throws not_found if its braces are malformed and no name holds them, and invalid_argument if it
/// selects names in both ways.
std::vector<std::string> alternatives_of(std::string_view glob, const SelectsAny& selects_any);

/// What is probably a typo: the glob if it selects nothing, or else the first alternative that
/// selects nothing. Throws as alternatives_of().
std::optional<std::string> unmatched_part(std::string_view glob, const SelectsAny& selects_any);

/// The subject of "... matches no tensor", for a glob and its unmatched_part().
std::string unmatched_text(std::string_view glob, std::string_view part);

}  // namespace tensorgraft
