#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codec/vocabulary_file.h"
#include "graft/indices/index_map.h"

namespace tensorgraft {

/// An old vocabulary and a new one, each in all the ways that its file can be read.
class VocabularyPair {
 public:
  struct Side {
    std::string path;
    std::vector<VocabularyReading> readings;
  };
  /// For the old side and the new.
  template <typename T>
  using Both = std::array<T, 2>;

  explicit VocabularyPair(Both<Side> sides);

  const std::string& path(std::size_t side) const { return sides_[side].path; }
  /// Their sizes and first tokens, for a message.
  std::string sizes() const;

  /// The axis that has an index for each token, if the shapes fit the vocabularies. It may be
  /// longer than they are. The other axes must agree unless `may_resize`.
  std::optional<std::size_t> axis_in(const Shape& from, const Shape& to, bool may_resize) const;

  /// The readings for axes of these lengths. Throws invalid_argument when several fit.
  Both<const VocabularyReading*> readings_for(Both<std::int64_t> lengths) const;

  /// Moves each token's row, where `offsets` rows come before the first id. The rows before and
  /// after the tokens are for unknown ones, and move too if there are as many on both sides. Throws
  /// invalid_argument when no token is on both sides.
  IndexMapPtr map_for(Both<std::int64_t> lengths, Both<std::int64_t> offsets);

 private:
  Both<Side> sides_;
  /// Tensors of one size share a map.
  std::map<std::pair<Both<std::int64_t>, Both<std::int64_t>>, IndexMapPtr> maps_;
};

}  // namespace tensorgraft
