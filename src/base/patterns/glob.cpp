#include "base/patterns/glob.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/errors.h"
#include "base/patterns/pattern.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

constexpr std::size_t most_cached_globs = 256;

/// Only `*` and `?` are special.
bool matches_as_text(std::string_view glob, std::string_view name) {
  // On a mismatch, the latest star takes one more character.
  std::optional<std::pair<std::string_view, std::string_view>> retry;
  while (!name.empty()) {
    if (glob.starts_with('*')) {
      glob.remove_prefix(1);
      retry.emplace(glob, name);
    } else if (glob.starts_with('?') || glob.starts_with(name[0])) {
      name.remove_prefix(glob[0] == '?' ? character_length(name) : 1);
      glob.remove_prefix(1);
    } else if (retry) {
      retry->second.remove_prefix(character_length(retry->second));
      std::tie(glob, name) = *retry;
    } else {
      return false;
    }
  }
  return glob.find_first_not_of('*') == std::string_view::npos;
}

bool has_braces_or_escapes(std::string_view glob) {
  return contains(glob, "{") || contains(glob, "\\");
}

std::string with_item(std::string_view glob, const PatternToken& list, std::string_view item) {
  return std::string(glob).replace(list.start, list.end - list.start, item);
}

/// A glob's lists, multiplied out, since their items may hold wildcards. Ranges stay as they are.
class Expansion {
 public:
  explicit Expansion(std::string_view glob) {
    try {
      add(glob);
    } catch (const Error& error) {
      patterns.clear();
      fault = error.cause();
    }
  }

  std::vector<Pattern> patterns;
  std::string fault;

 private:
  void add(std::string_view glob) {
    std::vector<PatternToken> tokens = parse_glob(glob);
    std::size_t numbers = 0;
    for (const PatternToken& token : tokens) {
      numbers += token.items.size();
      if (token.spellings.empty()) continue;
      for (const std::string& item : token.spellings) add(with_item(glob, token, item));
      return;
    }
    size_ += std::max<std::size_t>(numbers, 1);
    if (size_ > most_alternatives)
      throw limit_exceeded("its lists stand for over {}", counted(most_alternatives, "glob"));
    patterns.emplace_back(std::move(tokens));
  }

  std::size_t size_ = 0;
};

/// A glob meets many names in a row, so it is parsed once. The result lasts until the next call.
Expansion& expansion_of(std::string_view glob) {
  thread_local std::map<std::string, Expansion, std::less<>> cache;
  if (const auto found = cache.find(glob); found != cache.end()) return found->second;
  if (cache.size() == most_cached_globs) cache.clear();
  return cache.emplace(glob, glob).first->second;
}

/// The same wildcards, with braces and backslashes that are only characters.
std::string with_braces_escaped(std::string_view glob) {
  std::string escaped;
  for (const char c : glob) {
    if (c == '{' || c == '}' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

/// Beside a wildcard or a list, bare digits would also match a part of a longer number.
std::string with_number(std::string_view glob, const PatternToken& range,
                        const std::string& digits) {
  const bool is_delimited =
      (range.start == 0 || !contains("*?}", glob.substr(range.start - 1, 1))) &&
      (range.end == glob.size() || !contains("*?{", glob.substr(range.end, 1)));
  return with_item(glob, range, is_delimited ? digits : formatted("{{{0}..{0}}}", digits));
}

}  // namespace

bool glob_matches(std::string_view glob, std::string_view name) {
  if (matches_as_text(glob, name)) return true;
  return has_braces_or_escapes(glob) && name.starts_with(literal_prefix(glob)) &&
         std::ranges::any_of(expansion_of(glob).patterns,
                             [&](Pattern& pattern) { return pattern.matches(name); });
}

bool glob_spells_out(std::string_view glob, std::string_view name) {
  return glob == name || (has_braces_or_escapes(glob) &&
                          std::ranges::any_of(expansion_of(glob).patterns, [&](Pattern& pattern) {
                            return !pattern.has_wildcards() && pattern.matches(name);
                          }));
}

std::string escape_glob(std::string_view name) {
  return literal_prefix(name) == name ? std::string(name) : escape_pattern(name);
}

std::string fault_in_braces(std::string_view glob) {
  return contains(glob, "{") ? expansion_of(glob).fault : "";
}

std::vector<std::string> alternatives_of(std::string_view glob, const SelectsAny& selects_any) {
  if (!contains(glob, "{")) return {};
  if (const std::string fault = fault_in_braces(glob); !fault.empty()) {
    if (selects_any(glob)) return {};
    throw not_found("{} matches nothing: {}", shell_word(glob), fault);
  }
  std::vector<std::string> alternatives;
  for (const PatternToken& token : parse_glob(glob)) {
    for (const std::string& item : token.spellings)
      alternatives.push_back(with_item(glob, token, item));
    if (!token.is_range) continue;
    alternatives.push_back(with_number(glob, token, token.items.front()));
    alternatives.push_back(with_number(glob, token, token.items.back()));
  }
  const std::string escaped = with_braces_escaped(glob);
  if (alternatives.empty() || !selects_any(escaped)) return alternatives;
  if (std::ranges::none_of(alternatives, selects_any)) return {};
  throw invalid_argument(
      "{} matches names that hold its braces, and also as a list. For those names write {}; for "
      "the list give a glob for each item",
      shell_word(glob), shell_word(escaped));
}

std::optional<std::string> unmatched_part(std::string_view glob, const SelectsAny& selects_any) {
  const std::vector<std::string> alternatives = alternatives_of(glob, selects_any);
  if (!selects_any(glob)) return std::string(glob);
  const auto unmatched = std::ranges::find_if_not(alternatives, selects_any);
  return unmatched != alternatives.end() ? std::optional(*unmatched) : std::nullopt;
}

std::string unmatched_text(std::string_view glob, std::string_view part) {
  if (part == glob) return shell_word(glob);
  return formatted("{} has the alternative {}, which", shell_word(glob), shell_word(part));
}

}  // namespace tensorgraft
