#include "graft/result.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/box.h"
#include "base/errors.h"
#include "base/hash_index.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"
#include "graft/ftrl.h"
#include "tensor/expression/expression.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

/// What the target starts from, in the result's shape and with its rows in the order of their ids.
Tensor initial_values(const Decision& decision) {
  const Entry& target = *decision.target;
  const Tensor& initial = initial_tensor_of(target);
  if (initial.has_values() && !decision.takes_length)
    return decision.target_mod_parts > 0 ? interleave(initial, decision.target_mod_parts) : initial;
  if (target.role == Role::slot)
    return constant(target.tensor.dtype(), decision.shape(), initial_value_of(target));
  throw invalid_argument(
      "--fill init needs initial values, which a spec and an empty table lack. Use another fill, "
      "or graft into a checkpoint");
}

/// Values in `shape` for the new indices of an axis of `old`.
Tensor fill_values(const Decision& decision, std::size_t axis, Fill fill, const Tensor& old,
                   const Shape& shape) {
  const Entry& target = *decision.target;
  if (fill == Fill::init) return initial_values(decision);
  if (fill == Fill::random) {
    // A moving average gets the values of its variable.
    const std::string& name = leader_of(target).empty() ? target.name : leader_of(target);
    return noise(old.dtype(), shape, decision.axes[axis].bound, hash_of(name));
  }
  if (fill != Fill::mean) return constant(old.dtype(), shape, fill == Fill::ones ? 1 : 0);
  if (!is_floating(old.dtype()) || old.elements() == 0) {
    throw invalid_argument(
        "--fill mean needs floating values to take the mean of. Give this tensor "
        "another fill, as --fill GLOB=zeros");
  }
  const IndexMap* map = decision.map_of(axis);
  const Tensor meaningful = map != nullptr ? slice_along(old, axis, 0, map->meaningful_size) : old;
  Shape repeats = old.shape();
  repeats[axis] = shape[axis];
  return evaluate(broadcast(evaluate(mean(meaningful, std::array{axis}), old.dtype()), repeats),
                  old.dtype());
}

Entry with_axis_moved(const Entry& entry, const Decision& decision, std::size_t axis, Fill fill) {
  Shape shape = entry.tensor.shape();
  shape[axis] = decision.size(axis);
  const Tensor values = decision.added(axis) > 0
                            ? fill_values(decision, axis, fill, entry.tensor, shape)
                            : entry.tensor;
  const IndexMap* map = decision.map_of(axis);
  if (map == nullptr) {
    return resize(entry, shape,
                  [&](const Tensor& /*grown*/, const Box& added, std::size_t /*axis*/) {
                    return slice(values, added);
                  });
  }
  shape[axis] = decision.added(axis);
  return reordered(
      entry, [&](const Tensor& old) { return map->apply(old, axis, values); },
      element_count(shape));
}

Entry with_indices_moved(Entry entry, const Decision& decision) {
  Shape kept = entry.tensor.shape();
  std::vector<std::size_t> order;
  for (std::size_t axis = 0; axis < decision.axes.size(); ++axis) {
    if (decision.map_of(axis) == nullptr) kept[axis] = std::min(kept[axis], decision.size(axis));
    if (decision.map_of(axis) != nullptr || decision.added(axis) > 0) order.push_back(axis);
  }
  entry = resize(std::move(entry), kept);

  // Initial values fit only once all other axes are the target's.
  const auto needs_initial = [&](std::size_t axis) {
    return decision.axes[axis].fill == Fill::init && decision.added(axis) > 0;
  };
  std::ranges::stable_partition(order, std::not_fn(needs_initial));
  for (const std::size_t axis : order) {
    const bool waits = needs_initial(axis) && axis != order.back();
    entry = with_axis_moved(entry, decision, axis, waits ? Fill::zeros : decision.axes[axis].fill);
  }
  for (const std::size_t axis : order) {
    if (!needs_initial(axis) || axis == order.back()) continue;
    const IndexMap* map = decision.map_of(axis);
    const IndexMap moved =
        map != nullptr ? *map : IndexMap::leading(kept[axis], decision.size(axis));
    entry.tensor = moved.in_place().apply(entry.tensor, axis, initial_values(decision));
  }
  return entry;
}

/// The source, with the target's dtype, shape and order.
Entry fitted_source(const Decision& decision) {
  Entry entry = cast(decision.unresized_source(), decision.target->tensor.dtype(), Overflow::fail);
  const bool was_padded = padded_elements(entry) > 0;
  if (const std::int64_t parts = decision.source_mod_parts; parts > 0)
    entry =
        reordered(std::move(entry), [&](const Tensor& rows) { return interleave(rows, parts); });
  if (!decision.axes.empty()) entry = with_indices_moved(std::move(entry), decision);
  if (was_padded && decision.fill == Fill::init && entry.lineage->padding_mask)
    entry.tensor = where(*entry.lineage->padding_mask, initial_values(decision), entry.tensor);
  if (const std::int64_t parts = decision.target_mod_parts; parts > 0)
    entry =
        reordered(std::move(entry), [&](const Tensor& rows) { return deinterleave(rows, parts); });
  return entry;
}

Entry source_of(const Decision& decision) {
  if (decision.derivation == Derivation::none) return fitted_source(decision);
  Entry weight = fitted_source(*decision.variable);
  if (decision.derivation == Derivation::ftrl_linear) {
    const Entry* input = &weight;
    weight = computed(weight, ftrl_linear_for(weight.tensor, *decision.ftrl), {&input, 1});
  }
  return cast(std::move(weight), decision.target->tensor.dtype(), Overflow::fail);
}

}  // namespace

Entry entry_of(const Decision& decision) {
  Entry entry = *decision.target;
  if (facts_of(entry).initial_values) {
    entry.tensor = initial_tensor_of(entry);
    change_facts(entry, [](Facts& facts) { facts.initial_values.reset(); });
  }
  if (!decision.takes_source()) {
    if (!entry.tensor.has_values() || decision.derivation == Derivation::zeros)
      entry.tensor = zeros(entry.tensor.dtype(), entry.tensor.shape());
    return entry;
  }
  const Entry source = source_of(decision);
  if (source.tensor.shape() != entry.tensor.shape()) entry.partitions.clear();
  entry.tensor = source.tensor;
  const bool is_plain = !source.lineage && source.origin.view() == entry.origin.view();
  entry.lineage = source.lineage;
  if (!is_plain && merge_of(source) == nullptr)
    entry.lineage = std::make_shared<const Lineage>(Lineage{regions_of(source)});
  if (facts_of(source).is_piece) change_facts(entry, [](Facts& facts) { facts.is_piece = true; });
  return entry;
}

bool is_left_out(const Decision& decision) {
  const Entry& target = *decision.target;
  return !decision.takes_source() && !initial_tensor_of(target).has_values() &&
         target.role != Role::step && decision.derivation == Derivation::none;
}

Checkpoint result_of(const Plan& plan) {
  Traits traits = plan.target.traits();
  traits.notes.clear();
  traits.is_warm_start = true;
  traits.attachments = std::make_shared<const Attachments>(plan.attachments);
  if (traits.format.empty()) traits.format = plan.source.traits().format;
  std::vector<Entry> entries;
  entries.reserve(plan.decisions.size());
  for (const Decision& decision : plan.decisions) {
    if (is_left_out(decision)) {
      traits.partial |= !is_bookkeeping(*decision.target);
      continue;
    }
    const Entry& entry = entries.emplace_back(
        within_tensor(decision.target->name, [&] { return entry_of(decision); }));
    if (!entry.tensor.has_values()) traits.path = plan.source.traits().path;
  }
  return Checkpoint(std::move(entries), std::move(traits));
}

}  // namespace tensorgraft
