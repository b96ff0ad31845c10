#pragma once

#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"

namespace tensorgraft {

/// Very many short strings in one buffer, at four bytes each beside their text.
class StringList {
 public:
  std::size_t size() const { return ends_.size(); }
  bool empty() const { return ends_.empty(); }

  /// The view is valid until the next add().
  std::string_view operator[](std::size_t index) const {
    const std::uint32_t start = index > 0 ? ends_[index - 1] : 0;
    return {text_.data() + start, ends_[index] - start};
  }

  /// A view of the strings from `first` on.
  auto all(std::size_t first = 0) const {
    return std::views::iota(static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(size())) |
           std::views::transform([this](std::uint32_t index) { return (*this)[index]; });
  }

  void reserve(std::size_t count, std::size_t bytes = 0) {
    ends_.reserve(count);
    text_.reserve(bytes);
  }

  void add(std::string_view text) {
    if (text.size() >= UINT32_MAX - text_.size() || size() == UINT32_MAX)
      throw limit_exceeded("a list of names or tokens may hold 4 GiB of text");
    ends_.push_back(static_cast<std::uint32_t>(text_.append(text).size()));
  }

  bool operator==(const StringList&) const = default;

 private:
  std::string text_;
  std::vector<std::uint32_t> ends_;
};

}  // namespace tensorgraft
