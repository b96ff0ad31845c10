#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/tensor.h"

namespace tensorgraft {

inline constexpr std::string_view token_noun = "token";

/// Indices that stand for one thing, such as the inputs from one feature.
struct Block {
  /// Equal for the same thing on both sides.
  std::string key;
  /// For people.
  std::string name;
  std::int64_t width;

  bool operator==(const Block&) const = default;
};

/// Where each index of a new axis was on the old one.
class IndexMap {
 public:
  /// `noun` is what the indices move by, such as "feature". It must outlive the map.
  IndexMap(std::string_view noun, std::int64_t from_size, std::int64_t to_size)
      : noun(noun), meaningful_size(from_size), from_size_(from_size), to_size_(to_size) {}

  static IndexMap leading(std::int64_t from_size, std::int64_t to_size);
  /// Each block goes to the block with its key, and keeps its leading indices. Blocks with one key
  /// pair up in turn.
  static IndexMap of_blocks(std::string_view noun, std::span<const Block> from,
                            std::span<const Block> to);

  /// The calls must come in the order of `to`.
  void add(std::int64_t to, std::int64_t from, std::int64_t count = 1);

  std::int64_t from_size() const { return from_size_; }
  std::int64_t to_size() const { return to_size_; }
  /// How many new indices have an old one.
  std::int64_t kept() const { return kept_; }
  /// Whether it only cuts or pads the end of the axis.
  bool is_leading() const;
  bool is_identity() const { return from_size_ == to_size_ && is_leading(); }

  /// The map that keeps the indices that this one fills.
  IndexMap in_place() const;
  /// `fill` has the result's shape, and gives the indices that have no old one.
  Tensor apply(const Tensor& old, std::size_t axis, const Tensor& fill) const;

  std::string_view noun;
  /// The old indices from here on are padding.
  std::int64_t meaningful_size;
  /// How many equal parts a fused axis has.
  std::int64_t fused_parts = 1;
  /// The blocks that only one side has.
  std::vector<std::string> new_blocks;
  std::vector<std::string> dropped_blocks;

 private:
  struct Run {
    std::int64_t to;
    std::int64_t from;
    std::int64_t count;
  };

  std::int64_t from_size_;
  std::int64_t to_size_;
  std::int64_t kept_ = 0;
  /// A map is either a few runs, or a list with the old index for each new one. There, a new index
  /// `i` without an old one has `from_size_ + i`. The tensors that the map makes share the list.
  std::vector<Run> runs_;
  std::shared_ptr<std::vector<std::int64_t>> indices_;
};

using IndexMapPtr = std::shared_ptr<const IndexMap>;

std::int64_t width_of(std::span<const Block> blocks);

}  // namespace tensorgraft
