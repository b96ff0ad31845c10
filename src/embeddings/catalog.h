#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft::embeddings {

/// The tensors that may make up one table, as far as their names and shapes tell.
struct Variable {
  struct Shard {
    const Entry* values = nullptr;
    const Entry* keys = nullptr;
  };

  enum class Kind : std::uint8_t {
    table,   ///< Found unasked.
    matrix,  ///< Taken when a glob matches it.
    /// Kept beside a table, like a moving average or an unknown optimizer's slot. Taken only when
    /// it is named in full.
    companion,
  };

  /// What its tensors' names start with.
  std::string stem;
  /// The table's name.
  std::string name;
  Kind kind = Kind::matrix;
  bool keyed = false;
  /// TFRA's `_mht_1of2` rather than `/part_0`.
  bool sharded = false;
  /// By their number from 0. A tensor with no number in its name is part 0.
  std::map<std::int64_t, Shard> parts{};
  /// How many parts the checkpoint's names, those of slots too, say that there are.
  std::int64_t expected_parts = 1;
  /// Set when two tensors claim one place.
  const Entry* rival = nullptr;

  /// The name, without `-keys` or `-values`, that a part has or would have.
  std::string part_name(std::int64_t part) const;
};

/// In the order of their names. They point into the checkpoint.
std::vector<Variable> catalog(const Checkpoint& checkpoint);

}  // namespace tensorgraft::embeddings
