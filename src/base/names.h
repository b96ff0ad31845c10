#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace tensorgraft {

/// Orders runs of digits by value: layer2 before layer10.
bool natural_less(std::string_view a, std::string_view b);

std::string_view last_segment(std::string_view name, char separator);
/// Where the last segment starts, in a name whose separator may be `.` or `/`.
inline std::size_t leaf_start(std::string_view name) {
  std::size_t start = name.size();
  while (start > 0 && name[start - 1] != '.' && name[start - 1] != '/') --start;
  return start;
}
/// The last segment of such a name: `w` for `h.3.w`.
inline std::string_view leaf_of(std::string_view name) { return name.substr(leaf_start(name)); }
/// All before the last separator; empty when there is none.
std::string_view parent_of(std::string_view name, char separator);
/// The rest of `name` after `node` and a separator, if it lies below that node.
std::optional<std::string_view> below(std::string_view name, std::string_view node, char separator);
/// `node`, a separator and `rest`; an empty node is the root.
std::string child_of(std::string_view node, std::string_view rest, char separator);
/// The length of the whole segments that both names end in, without the separator before them.
/// Any character of `separators` ends a segment.
std::size_t common_tail(std::string_view a, std::string_view b, std::string_view separators);

/// "layer_12" as {"layer_", "12"}. The second is empty when the text ends in no digit.
std::pair<std::string_view, std::string_view> split_trailing_number(std::string_view text);
/// `dense` for `dense_3`: frameworks make a name unique by adding `_1`, `_2` and so on.
std::string_view without_serial(std::string_view name);

/// Whether a word is one of `words`, none of which may be empty.
inline bool is_among(std::string_view word, std::span<const std::string_view> words) {
  // Nearly every name is none of them, which its first letter mostly shows.
  return std::ranges::any_of(words, [&](std::string_view other) {
    return other.size() == word.size() && other[0] == word[0] && other == word;
  });
}

/// Gives out each name once. One that comes again gets `#2`, and then `#3`.
class UniqueNames {
 public:
  std::string take(std::string name);

 private:
  std::unordered_map<std::string, std::size_t> uses_;
};

/// Finds the few names most like one that was not found.
class Nearest {
 public:
  explicit Nearest(std::string_view wanted, std::size_t most = 3);

  void consider(std::string_view candidate);

  /// Best first. Leaves out names that have little in common with the wanted one.
  std::vector<std::string> names() const;
  /// "Did you mean 'a' or 'b'?", or empty.
  std::string hint() const;

 private:
  std::string wanted_;
  std::size_t most_;
  std::vector<std::pair<std::size_t, std::string>> best_;
  std::vector<std::size_t> row_;
};

}  // namespace tensorgraft
