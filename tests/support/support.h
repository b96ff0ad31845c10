#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <random>
#include <string>

#include "base/box.h"
#include "base/bytes.h"
#include "tensorgraft/error.h"

namespace tensorgraft {

/// The same sequence in every run.
class Random {
 public:
  /// Both ends included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution(low, high)(engine_);
  }

  std::string bytes(std::size_t size) {
    std::string bytes(size, '\0');
    for (char& byte : bytes) byte = static_cast<char>(engine_());
    return bytes;
  }

  /// Of one to four axes, and up to some ten thousand elements.
  Shape shape() {
    Shape shape(between(1, 4));
    for (std::int64_t& size : shape) size = between(1, 4000 >> (3 * std::ssize(shape) - 3) | 9);
    return shape;
  }

  /// Never empty.
  Box box_in(const Shape& shape) {
    Box box;
    for (const std::int64_t size : shape) {
      box.start.push_back(between(0, size - 1));
      box.size.push_back(between(1, size - box.start.back()));
    }
    return box;
  }

  /// Strides in cells that lay `shape` out with its axes in any order, and with gaps.
  Shape strides_for(const Shape& shape) {
    Shape strides(shape.size());
    std::int64_t stride = between(1, 2);
    for (std::size_t placed = 0; placed < shape.size();) {
      const std::int64_t axis = between(0, std::ssize(shape) - 1);
      if (strides[axis] != 0) continue;
      strides[axis] = stride;
      stride = (stride * shape[axis]) + between(0, 1);
      ++placed;
    }
    return strides;
  }

 private:
  std::mt19937_64 engine_{1};  // NOLINT(bugprone-random-generator-seed)
};

/// Empty at first, and gone afterwards. One at a time.
struct ScratchDirectory {
  ScratchDirectory() { std::filesystem::create_directory(path); }
  ~ScratchDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  /// Ends in a slash.
  const std::string path = testing::TempDir() + "tensorgraft" + std::to_string(::getpid()) + "/";
};

/// How many cells a layout spans.
inline std::int64_t reach_of(const Shape& shape, const Shape& strides) {
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return last + 1;
}

/// Visits the indices of a box that is not empty, in C order.
template <typename Visit>
void for_each_index(const Box& box, const Visit& visit) {
  Shape index(box.size.size());
  do {
    visit(shifted_by({index, box.size}, box.start).start);
  } while (advance(index, box.size));
}

template <typename Call>
std::optional<ErrorKind> failure_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.kind();
  }
  return std::nullopt;
}

}  // namespace tensorgraft
