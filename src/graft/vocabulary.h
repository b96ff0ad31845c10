#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorgraft/shape.h"

namespace tensorgraft {

/// Where the tokens of a new vocabulary were in an old one.
class TokenMoves {
 public:
  /// Reads the two files. Throws invalid_argument when they have no token in common.
  TokenMoves(const std::string& old_path, const std::string& new_path);

  /// One more than the last id.
  std::int64_t old_size() const { return old_size_; }
  std::int64_t new_size() const { return new_size_; }
  /// How many new ids have an old one.
  std::int64_t shared() const { return std::ssize(moves_); }

  /// For each of `count` new ids, the old one, or -1.
  std::vector<std::int64_t> old_rows(std::int64_t count) const;

  /// The axis that has an index for each token, if the shapes fit the vocabularies. It may be
  /// longer than they are. The other axes must agree unless `may_resize`.
  std::optional<std::size_t> axis_in(const Shape& from, const Shape& to, bool may_resize) const;

 private:
  std::int64_t old_size_ = 0;
  std::int64_t new_size_ = 0;
  /// New id, old id.
  std::vector<std::pair<std::int64_t, std::int64_t>> moves_;
};

}  // namespace tensorgraft
