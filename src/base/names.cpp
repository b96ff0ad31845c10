#include "base/names.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/text.h"

namespace tensorgraft {
namespace {

/// Takes the digits that `text` starts with, and returns them without leading zeros.
std::string_view take_number(std::string_view& text) {
  const std::size_t end = std::min(text.find_first_not_of("0123456789"), text.size());
  const std::size_t start = std::min(text.find_first_not_of('0'), end);
  const std::string_view number = text.substr(start, end - start);
  text.remove_prefix(end);
  return number;
}

/// The Levenshtein distance, or some number above `bound` if the distance is greater than that.
std::size_t edit_distance(std::string_view a, std::string_view b, std::size_t bound,
                          std::vector<std::size_t>& row) {
  while (!a.empty() && !b.empty() && a.front() == b.front()) a.remove_prefix(1), b.remove_prefix(1);
  while (!a.empty() && !b.empty() && a.back() == b.back()) a.remove_suffix(1), b.remove_suffix(1);
  if (a.size() < b.size()) std::swap(a, b);
  if (a.size() - b.size() > bound) return bound + 1;
  // Quadratic work is not worth it on names that no person typed.
  if (b.size() > 256) return a.size();
  row.resize(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replace = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replace, row[j] + 1, row[j - 1] + 1}));
    }
    if (std::ranges::min(row) > bound) return bound + 1;
  }
  return row.back();
}

}  // namespace

bool natural_less(std::string_view a, std::string_view b) {
  std::string_view x = a;
  std::string_view y = b;
  while (!x.empty() && !y.empty()) {
    if (is_digit(x[0]) && is_digit(y[0])) {
      const std::string_view m = take_number(x);
      const std::string_view n = take_number(y);
      if (m != n) return std::pair(m.size(), m) < std::pair(n.size(), n);
    } else if (x[0] != y[0]) {
      return x < y;
    } else {
      x.remove_prefix(1);
      y.remove_prefix(1);
    }
  }
  return x.empty() && y.empty() ? a < b : x.empty();
}

std::string_view last_segment(std::string_view name, char separator) {
  return name.substr(name.rfind(separator) + 1);
}

std::string_view parent_of(std::string_view name, char separator) {
  const void* end = name.empty() ? nullptr : ::memrchr(name.data(), separator, name.size());
  return name.substr(0, end == nullptr ? 0 : static_cast<const char*>(end) - name.data());
}

std::optional<std::string_view> below(std::string_view name, std::string_view node,
                                      char separator) {
  if (name.size() <= node.size() || name[node.size()] != separator || !name.starts_with(node)) {
    return std::nullopt;
  }
  return name.substr(node.size() + 1);
}

std::string child_of(std::string_view node, std::string_view rest, char separator) {
  std::string name(node);
  if (!node.empty()) name += separator;
  return name += rest;
}

std::size_t common_tail(std::string_view a, std::string_view b, std::string_view separators) {
  std::size_t tail =
      std::ranges::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).in1 - a.rbegin();
  const auto starts_segment = [&](std::string_view name) {
    return tail == name.size() || std::ranges::count(separators, name[name.size() - tail - 1]) > 0;
  };
  if (tail == 0 || (starts_segment(a) && starts_segment(b))) return tail;
  // Within the tail the two are the same.
  const std::string_view shared = a.substr(a.size() - tail);
  const auto separator = std::ranges::find_first_of(shared, separators);
  return separator == shared.end() ? 0 : shared.end() - separator - 1;
}

std::pair<std::string_view, std::string_view> split_trailing_number(std::string_view text) {
  std::size_t start = text.size();
  while (start > 0 && is_digit(text[start - 1])) --start;
  return {text.substr(0, start), text.substr(start)};
}

std::string_view without_serial(std::string_view name) {
  const auto [stem, number] = split_trailing_number(name);
  return !number.empty() && stem.ends_with('_') ? stem.substr(0, stem.size() - 1) : name;
}

std::string UniqueNames::take(std::string name) {
  for (std::size_t count = 0; (count = ++uses_[name]) > 1;) name += "#" + std::to_string(count);
  return name;
}

Nearest::Nearest(std::string_view wanted, std::size_t most) : wanted_(wanted), most_(most) {}

void Nearest::consider(std::string_view candidate) {
  // A name that merely gained or lost a prefix or suffix is near, however long that is.
  const bool nested = std::min(candidate.size(), wanted_.size()) >= 3 &&
                      (contains(candidate, wanted_) || wanted_.ends_with(candidate));
  const std::size_t longer = std::max(candidate.size(), wanted_.size());
  std::size_t bound = longer / 2;
  if (best_.size() == most_) bound = std::min(bound, best_.back().first);
  const std::size_t distance = nested
                                   ? 1 + ((longer - std::min(candidate.size(), wanted_.size())) / 8)
                                   : edit_distance(wanted_, candidate, bound, row_);
  if (distance > bound) return;
  const auto place = std::ranges::find_if(best_, [&](const auto& b) { return b.first > distance; });
  best_.emplace(place, distance, candidate);
  if (best_.size() > most_) best_.pop_back();
}

std::vector<std::string> Nearest::names() const {
  std::vector<std::string> names;
  for (const auto& [distance, name] : best_) {
    if (distance <= (2 * best_.front().first) + 1) names.push_back(name);
  }
  return names;
}

std::string Nearest::hint() const {
  std::vector<std::string> shown = names();
  for (std::string& name : shown) name = in_quotes(name);
  return shown.empty() ? "" : "Did you mean " + joined(shown, " or ") + "?";
}

}  // namespace tensorgraft
