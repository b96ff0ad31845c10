#include "checkpoint/lineage.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <tuple>

#include "base/box.h"
#include "checkpoint/facts.h"
#include "checkpoint/naming.h"

namespace tensorgraft {
namespace {

using Regions = std::vector<Region>;

/// Empty for an entry that has no lineage, and still needs none once its values are moved about.
std::span<const Region> recorded_regions(const Entry& entry) {
  return entry.lineage ? entry.lineage->regions : std::span<const Region>();
}

const Entry* unresized_of(const Entry& entry) {
  return entry.lineage ? entry.lineage->unresized.get() : nullptr;
}

using Mask = std::optional<Tensor>;

Mask mask_of(const Entry& entry) { return entry.lineage ? entry.lineage->padding_mask : Mask(); }

Tensor mask_or_zeros(const Entry& entry) {
  return mask_of(entry).value_or(zeros(DType::uint8, entry.tensor.shape()));
}

/// The entry's mask after the change that its values have had.
template <typename Change>
Mask changed_mask(const Entry& entry, const Change& change) {
  const Mask mask = mask_of(entry);
  return mask ? Mask(change(*mask)) : Mask();
}

Tensor mask_of_ones(const Tensor& /*grown*/, const Box& added, std::size_t /*axis*/) {
  static constexpr std::uint8_t set = 1;
  return Tensor::from_memory(DType::uint8, added.size, &set, nullptr, Shape(added.size.size(), 0));
}

/// Joins the regions that differ only in their elements, or each round of scattering, cutting and
/// joining would double their number.
Regions joined_by_box(Regions regions) {
  if (regions.size() < 2) return regions;
  Regions joined;
  std::map<std::tuple<Region::Kind, std::string_view, Shape, Shape>, std::size_t> positions;
  for (const Region& region : regions) {
    const auto [known, is_new] = positions.try_emplace(
        {region.kind, region.source.view(), region.box.start, region.box.size}, joined.size());
    if (is_new) {
      joined.push_back(region);
    } else {
      std::int64_t& elements = joined[known->second].elements;
      elements = std::min(elements + region.elements, element_count(region.box.size));
    }
  }
  return joined;
}

void set_lineage(Entry& entry, Regions regions, Mask mask, std::optional<Entry> unresized = {}) {
  Lineage lineage{joined_by_box(std::move(regions)), nullptr, std::move(mask)};
  lineage.is_reordered = is_reordered(entry);
  lineage.rotary_layout = edited_rotary_layout(entry);
  if (unresized) lineage.unresized = std::make_shared<const Entry>(std::move(*unresized));
  const bool is_plain = lineage.regions.empty() && !lineage.unresized;
  entry.lineage = is_plain ? nullptr : std::make_shared<const Lineage>(std::move(lineage));
}

void mark_reordered(Entry& entry, RotaryLayout layout = RotaryLayout::unknown) {
  change_lineage(entry, [&](Lineage& lineage) {
    lineage.is_reordered = true;
    lineage.rotary_layout = layout;
  });
}

/// Drops the entry's partitions, too. Returns false, and changes nothing, when `tensor` is the one
/// that the entry has.
bool replace_tensor(Entry& entry, Tensor tensor) {
  if (&tensor.impl() == &entry.tensor.impl()) return false;
  entry.tensor = std::move(tensor);
  entry.partitions.clear();
  return true;
}

/// For each axis of a result: the axis of the input that it is, if any.
using AxisSources = std::vector<std::optional<std::size_t>>;

template <typename T>
std::vector<T> in_order_of(const AxisSources& sources, const std::vector<T>& values,
                           const T& otherwise) {
  std::vector<T> moved;
  for (const auto& source : sources) moved.push_back(source ? values[*source] : otherwise);
  return moved;
}

/// Moves the meaning of each axis and the boxes of the regions. A region that does not span the
/// axes that are gone is scattered over the new ones.
Regions move_axes(Entry& entry, const AxisSources& sources) {
  if (!facts_of(entry).axes.empty())
    change_facts(entry, [&](Facts& facts) { facts.axes = in_order_of(sources, facts.axes, {}); });
  if (facts_of(entry).length_is_data && (sources.empty() || sources[0] != 0U))
    change_facts(entry, [](Facts& facts) { facts.length_is_data = false; });
  Regions regions;
  for (Region region : recorded_regions(entry)) {
    region.box = {in_order_of<std::int64_t>(sources, region.box.start, 0),
                  in_order_of<std::int64_t>(sources, region.box.size, 0)};
    for (std::size_t axis = 0; axis < sources.size(); ++axis) {
      if (!sources[axis]) region.box.size[axis] = entry.tensor.shape()[axis];
    }
    regions.push_back(std::move(region));
  }
  return regions;
}

/// A reshape keeps an axis when it keeps its length and the number of elements before it.
AxisSources axes_kept_by_reshape(const Shape& from, const Shape& to) {
  AxisSources sources(to.size());
  std::int64_t before_from = 1;
  std::int64_t before_to = 1;
  for (std::size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    if (before_from == before_to && from[i] == to[j]) sources[j] = i;
    const std::int64_t after_from = before_from * from[i];
    const std::int64_t after_to = before_to * to[j];
    if (after_from <= after_to) before_from *= from[i++];
    if (after_to <= after_from) before_to *= to[j++];
  }
  return sources;
}

/// Where each id lies under "mod", and where each feature or token is, depend on the axis's length.
void forget_layout(Entry& entry, std::size_t axis) {
  const Axis& known = axis_of(entry, axis);
  if (known.mod_parts > 0 || !known.features.empty()) {
    set_axis(entry, axis, {});
  } else if (known.has_ids()) {
    set_axis(entry, axis, {known.kind});
  }
}

/// What is left of the regions in a slice of one axis.
Regions sliced(std::span<const Region> regions, std::size_t axis, std::int64_t start,
               std::int64_t count, std::int64_t step) {
  // How many of the slice's indices come before it passes `edge`.
  const auto before = [&](std::int64_t edge) {
    const std::int64_t distance = step > 0 ? edge - start : start - edge + 1;
    return distance <= 0 ? 0 : std::min(count, 1 + ((distance - 1) / std::abs(step)));
  };
  Regions left;
  for (const Region& region : regions) {
    const std::int64_t one = before(region.box.start[axis]);
    const std::int64_t other = before(region.box.start[axis] + region.box.size[axis]);
    if (one == other) continue;
    Region& rest = left.emplace_back(region);
    rest.box.start[axis] = std::min(one, other);
    rest.box.size[axis] = std::abs(other - one);
    rest.elements = std::min(rest.elements, element_count(rest.box.size));
  }
  return left;
}

}  // namespace

Regions regions_of(const Entry& entry) {
  if (entry.lineage) return entry.lineage->regions;
  return {
      {Region::Kind::copied, entry.origin, whole(entry.tensor.shape()), entry.tensor.elements()}};
}

void change_lineage(Entry& entry, const std::function<void(Lineage&)>& change) {
  Lineage lineage = entry.lineage ? *entry.lineage : Lineage{regions_of(entry)};
  change(lineage);
  entry.lineage = std::make_shared<const Lineage>(std::move(lineage));
}

bool is_computed(const Entry& entry) {
  return entry.lineage &&
         std::ranges::count(entry.lineage->regions, Region::Kind::computed, &Region::kind) > 0;
}

std::int64_t padded_elements(const Entry& entry) {
  std::int64_t padded = 0;
  for (const Region& region : recorded_regions(entry)) {
    if (region.kind == Region::Kind::padded)
      padded = std::min(padded + region.elements, entry.tensor.elements());
  }
  return padded;
}

Rounding rounding_for(const Entry& entry, DType dtype, Overflow overflow) {
  // What is only added to activations may be noise around zero, as a bias before a norm is.
  const std::string_view path = variable_path(entry.name);
  const bool is_offset = path.ends_with("bias") || path.ends_with("biases") ||
                         path.ends_with("beta") || path.ends_with("_mean");
  const bool ignores = is_offset && info(dtype).cell_bytes > 1;
  return {overflow, ignores ? Underflow::ignore : Underflow::count, entry.origin};
}

Entry cast(Entry entry, DType dtype, Overflow overflow) {
  if (entry.tensor.dtype() == dtype) return entry;
  entry.tensor = evaluate(entry.tensor, dtype, rounding_for(entry, dtype, overflow));
  if (const Entry* unresized = unresized_of(entry))
    set_lineage(entry, regions_of(entry), mask_of(entry), cast(*unresized, dtype, overflow));
  return entry;
}

Entry permute(Entry entry, const AxisOrder& order) {
  if (!replace_tensor(entry, permute(entry.tensor, order))) return entry;
  const bool was_transposed = entry.lineage && entry.lineage->is_transposed_square;
  const Entry* unresized = unresized_of(entry);
  set_lineage(entry, move_axes(entry, {order.begin(), order.end()}),
              changed_mask(entry, [&](const Tensor& mask) { return permute(mask, order); }),
              unresized != nullptr ? std::optional(permute(*unresized, order)) : std::nullopt);
  if (order.size() > 2) mark_reordered(entry);
  if (order.size() == 2 && entry.tensor.shape()[0] == entry.tensor.shape()[1] && !was_transposed)
    change_lineage(entry, [](Lineage& lineage) { lineage.is_transposed_square = true; });
  return entry;
}

Entry reshape(Entry entry, const Shape& shape) {
  const Tensor before = entry.tensor;
  if (replace_tensor(entry, reshape(before, shape)))
    set_lineage(entry, move_axes(entry, axes_kept_by_reshape(before.shape(), shape)),
                changed_mask(entry, [&](const Tensor& mask) { return reshape(mask, shape); }));
  return entry;
}

Entry slice_along(Entry entry, std::size_t axis, std::int64_t start, std::int64_t count,
                  std::int64_t step) {
  if (!replace_tensor(entry, slice_along(entry.tensor, axis, start, count, step))) return entry;
  forget_layout(entry, axis);
  set_lineage(entry, sliced(recorded_regions(entry), axis, start, count, step),
              changed_mask(entry, [&](const Tensor& mask) {
                return slice_along(mask, axis, start, count, step);
              }));
  return entry;
}

Entry resize(Entry entry, const Shape& shape, const Padding& padding) {
  if (shape == entry.tensor.shape()) return entry;
  Entry unresized = entry;
  const Padding start = [&](const Tensor& grown, const Box& added, std::size_t /*axis*/) {
    return constant(grown.dtype(), added.size, initial_value_of(unresized));
  };
  replace_tensor(entry, resize(unresized.tensor, shape, padding ? padding : start));
  Regions regions = regions_of(unresized);
  Shape grown = unresized.tensor.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == grown[axis]) continue;
    forget_layout(entry, axis);
    regions = sliced(regions, axis, 0, shape[axis], 1);
    Box added = whole(grown);
    added.start[axis] = grown[axis];
    added.size[axis] = shape[axis] - grown[axis];
    if (added.size[axis] > 0)
      regions.push_back({Region::Kind::padded, {}, added, element_count(added.size)});
    grown[axis] = shape[axis];
  }
  const Tensor mask = resize(mask_or_zeros(unresized), shape, mask_of_ones);
  set_lineage(entry, std::move(regions), mask, std::move(unresized));
  return entry;
}

Entry concatenate(std::span<const Entry> parts, std::size_t axis) {
  std::vector<Tensor> tensors;
  for (const Entry& part : parts) tensors.push_back(part.tensor);
  Entry entry = parts.front();
  if (!replace_tensor(entry, concatenate(tensors, axis))) return entry;
  forget_layout(entry, axis);
  Regions regions;
  std::int64_t start = 0;
  for (const Entry& part : parts) {
    for (Region& region : regions_of(part)) {
      region.box.start[axis] += start;
      regions.push_back(std::move(region));
    }
    start += part.tensor.shape()[axis];
  }
  Mask mask;
  if (std::ranges::any_of(parts, [](const Entry& part) { return mask_of(part).has_value(); })) {
    std::ranges::transform(parts, tensors.begin(), mask_or_zeros);
    mask = concatenate(tensors, axis);
  }
  set_lineage(entry, std::move(regions), mask);
  return entry;
}

Entry reordered(Entry entry, const std::function<Tensor(const Tensor&)>& move, std::int64_t added,
                RotaryLayout layout) {
  Regions regions = regions_of(entry);
  if (added > 0) regions.push_back({Region::Kind::padded, {}, {}, added});
  if (!replace_tensor(entry, move(entry.tensor))) return entry;
  for (Region& region : regions) {
    region.box = whole(entry.tensor.shape());
    region.elements = std::min(region.elements, entry.tensor.elements());
  }
  set_lineage(entry, std::move(regions), added > 0 ? Mask() : changed_mask(entry, move));
  mark_reordered(entry, layout);
  return entry;
}

Entry computed(Entry entry, Tensor tensor, std::span<const Entry* const> inputs) {
  const Shape before = entry.tensor.shape();
  const Shape shape = tensor.shape();
  Regions regions;
  for (const Entry* input : inputs) {
    for (Region& region : regions_of(*input)) {
      if (input->tensor.shape() != shape && region.kind == Region::Kind::padded) continue;
      if (input->tensor.shape() != shape)
        region = {region.kind, region.source, whole(shape), tensor.elements()};
      if (region.kind == Region::Kind::copied) region.kind = Region::Kind::computed;
      if (std::ranges::count(regions, region) == 0) regions.push_back(std::move(region));
    }
  }
  if (regions.empty())
    regions.push_back({Region::Kind::computed, {}, whole(shape), tensor.elements()});
  entry.tensor = std::move(tensor);
  if (before != shape) {
    AxisSources kept(shape.size());
    for (std::size_t axis = 0; before.size() == shape.size() && axis < shape.size(); ++axis) {
      if (before[axis] == shape[axis]) kept[axis] = axis;
    }
    entry.partitions.clear();
    move_axes(entry, kept);
  }
  set_lineage(entry, std::move(regions), before == shape ? mask_of(entry) : Mask());
  return entry;
}

Entry merged(Entry entry, const std::function<Expression(const Expression&)>& update,
             Overflow overflow) {
  const Lineage::Merge* earlier = merge_of(entry);
  Lineage::Merge merge = earlier != nullptr ? *earlier : Lineage::Merge{entry.tensor, entry.tensor};
  merge.exact = update(merge.exact);
  const DType dtype = entry.tensor.dtype();
  Tensor tensor = evaluate(merge.exact, dtype, rounding_for(entry, dtype, overflow));
  entry = computed(entry, std::move(tensor), std::array<const Entry*, 1>{&entry});
  change_lineage(entry, [&](Lineage& lineage) { lineage.merge = std::move(merge); });
  return entry;
}

}  // namespace tensorgraft
