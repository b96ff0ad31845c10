#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/attention.h"
#include "tensor/expression/expression.h"
#include "tensor/kinds.h"
#include "tensorgraft/checkpoint.h"

// Where an entry's values come from. Every change of values goes through the functions here, so no
// later edit can hide what an earlier one did.

namespace tensorgraft {

/// Elements of a tensor that came about in one way.
struct Region {
  enum class Kind : std::uint8_t { copied, padded, computed };

  Kind kind;
  /// The origin of the tensor that they were copied or computed from. Empty for padding.
  SharedText source;
  /// The elements lie within this box. They fill it, unless a reshape has scattered them.
  Box box;
  /// Exact, unless scattered elements were cut; then the most that can be left.
  std::int64_t elements;

  bool operator==(const Region& other) const {
    return kind == other.kind && source.view() == other.source.view() && box == other.box &&
           elements == other.elements;
  }
};

/// An entry without a lineage is a copy of its origin's values.
struct Lineage {
  std::vector<Region> regions;
  /// The entry without its last resize, if only casts and permutations came after that. A graft
  /// starts from it, to fill the new cells in its own way.
  std::shared_ptr<const Entry> unresized{};
  /// Bytes in the entry's shape, which are not zero where resize() has padded. Empty when it
  /// has not.
  std::optional<Tensor> padding_mask{};
  /// The user has asked for this order of the rows, so no writer changes it.
  bool has_chosen_order = false;

  /// The weight before any adapter was merged into it, and its values after the last one.
  struct Merge {
    Tensor base;
    Expression exact;
  };
  /// Empty unless only casts came after the merge.
  std::optional<Merge> merge{};
  /// Values have changed places other than by the transpose of a matrix.
  bool is_reordered = false;
  /// Where the last such change was the edit rotary, the layout that it made.
  RotaryLayout rotary_layout = RotaryLayout::unknown;
  /// The last edit of its shape was a transpose, which a square matrix does not show.
  bool is_transposed_square = false;
};

std::vector<Region> regions_of(const Entry& entry);
/// Lineages are shared, so `change` gets a copy, which then becomes the entry's.
void change_lineage(Entry& entry, const std::function<void(Lineage&)>& change);
inline const Lineage::Merge* merge_of(const Entry& entry) {
  return entry.lineage && entry.lineage->merge ? &*entry.lineage->merge : nullptr;
}
/// Whether the model's settings may no longer tell the order of its rows and columns.
inline bool is_reordered(const Entry& entry) {
  return entry.lineage && entry.lineage->is_reordered;
}
/// The rotary layout that an edit has given it, if any.
inline RotaryLayout edited_rotary_layout(const Entry& entry) {
  return entry.lineage ? entry.lineage->rotary_layout : RotaryLayout::unknown;
}
/// Whether an edit has worked out any of its values.
bool is_computed(const Entry& entry);
/// How many of the elements are padding, and so were never trained.
std::int64_t padded_elements(const Entry& entry);

/// Which losses count when the entry's values are rounded to `dtype`.
Rounding rounding_for(const Entry& entry, DType dtype, Overflow overflow);

// As in tensor/kinds.h, but these also keep the lineage and the meaning of the axes true. A result
// with another layout has no partitions.

Entry cast(Entry entry, DType dtype, Overflow overflow);
Entry permute(Entry entry, const AxisOrder& order);
Entry reshape(Entry entry, const Shape& shape);
Entry slice_along(Entry entry, std::size_t axis, std::int64_t start, std::int64_t count,
                  std::int64_t step = 1);
/// By default a slot is padded with the value that it starts from, and all else with zeros.
Entry resize(Entry entry, const Shape& shape, const Padding& padding = {});
/// The result has the name and the facts of the first part.
Entry concatenate(std::span<const Entry> parts, std::size_t axis);

/// The entry with its values in the order that `move` gives them, which may also drop some, and put
/// in `added` elements of padding. `layout` is for a move that makes a rotary layout.
Entry reordered(Entry entry, const std::function<Tensor(const Tensor&)>& move,
                std::int64_t added = 0, RotaryLayout layout = RotaryLayout::unknown);
/// The entry with `tensor` as its values, which are computed from all `inputs`. Padding stays known
/// for what it is where an input has the same shape. Axes that change in size lose their meaning.
Entry computed(Entry entry, Tensor tensor, std::span<const Entry* const> inputs);

/// The entry with the values that `update` makes of its own. An update that follows another starts
/// from that one's exact values, so the weight is rounded once.
Entry merged(Entry entry, const std::function<Expression(const Expression&)>& update,
             Overflow overflow);

}  // namespace tensorgraft
