#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/text.h"

// Names that differ only in their numbers.

namespace tensorgraft::matching {

inline std::uint64_t mixed(std::uint64_t hash, std::uint64_t value) {
  constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;
  hash = (((hash + 1) * golden) ^ value) * golden;
  return hash ^ (hash >> 29U);
}

/// The same for `h.1.w` and `h.20.w`.
inline std::uint64_t hash_without_numbers(std::string_view name) {
  std::uint64_t hash = 0xcbf29ce484222325;
  bool in_number = false;
  for (const char c : name) {
    if (!in_number || !is_digit(c))
      hash = (hash ^ static_cast<unsigned char>(is_digit(c) ? '0' : c)) * 0x100000001b3;
    in_number = is_digit(c);
  }
  return hash;
}

/// Each run of digits, as a view into `name`.
inline std::vector<std::string_view> numbers_in(std::string_view name) {
  std::vector<std::string_view> numbers;
  for (std::size_t start = 0, end = 0; start < name.size(); start = end + 1) {
    for (end = start; end < name.size() && is_digit(name[end]);) ++end;
    if (end > start) numbers.push_back(name.substr(start, end - start));
  }
  return numbers;
}

/// Runs too long to be an index count as 0.
inline std::int64_t value_of(std::string_view digits) {
  constexpr std::size_t longest = 12;
  return digits.size() > longest ? 0
                                 : static_cast<std::int64_t>(parse_unsigned(digits).value_or(0));
}

}  // namespace tensorgraft::matching
