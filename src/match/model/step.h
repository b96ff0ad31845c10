#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/attention.h"
#include "tensorgraft/edit.h"

// The changes that one tensor may need on its way, each spelled as the edits that make it.

namespace tensorgraft::matching {

struct Step {
  enum class Kind : std::uint8_t { reshape, permute, rearrange, slice, resize, compute };

  Kind kind;
  /// Edits, one a line. `<` stands for a pattern of the tensor's name and `>` for its template.
  std::string lines;
  /// For a reshape or a permutation: the new shape, or the axes in their new order.
  Shape numbers{};

  bool operator==(const Step&) const = default;
};

using Steps = std::vector<Step>;

Step reshape_step(const Shape& shape);
Step permute_step(const Shape& axes);
Step resize_step(const Shape& shape);
/// In `expression`, which has no spaces, `[<]` is the tensor.
Step compute_step(std::string_view expression);

/// Reads one axis as `sizes` [a, b, c, d], and swaps b and c.
Step regroup_step(const Shape& shape, std::size_t axis, const Shape& sizes);
/// One axis cut into parts, which may change on their own and are joined in another order.
struct Recut {
  /// None for equal parts.
  Shape sizes{};
  std::vector<std::size_t> order{};
  /// The axis has a share of each part for each of so many groups, before and afterwards.
  std::int64_t groups_before = 1;
  std::int64_t groups_after = 1;
  /// For each part, or for the first few.
  std::vector<Steps> steps{};
  /// What the rules call the parts. By default a, b, c and so on.
  std::string_view letters{};
};

/// An axis as `split` and `concat` take it: `0`, or `0/8` for eight groups.
std::string axis_of_parts(std::size_t axis, std::int64_t groups);

Step recut_step(std::size_t axis, const Recut& recut);
/// Cuts one axis into equal parts, and joins those in another order.
Step reorder_step(std::size_t axis, std::span<const std::size_t> order);

/// The rows of `heads` heads, of which `rotated` each rotate; 0 is all. The edit takes the first
/// axis of a vector or a matrix by default, and must be told that of a filter.
Step rotary_step(std::size_t axis, std::int64_t heads, std::int64_t rotated, RotaryLayout layout,
                 bool is_filter = false);
/// Gives a fused layer of queries, keys and values the layout `to`. Both know their heads.
Step fused_step(std::size_t axis, const AttentionLayout& from, const AttentionLayout& to);

/// The edits that Step::lines spell, with `pattern` for each `<` and `result` for each `>`.
std::vector<Edit> edits_of(std::string_view lines, std::string_view pattern,
                           std::string_view result);

Tensor with_steps(Tensor tensor, std::span<const Step> steps);

}  // namespace tensorgraft::matching
