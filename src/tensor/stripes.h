#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "tensor/impl.h"

// Reductions over tensors, on all threads. A floating sum depends on how its terms are grouped, so
// the stripes depend only on the tensors, never on the job's threads or memory.

namespace tensorgraft {

/// One tensor, or two of the same shape in cells that are read side by side. `second` may be null.
struct Operands {
  const TensorImpl* first;
  const TensorImpl* second = nullptr;
};

/// The box of one Operands that one task reads.
struct Stripe {
  /// The position of those Operands in their list.
  std::size_t index;
  Box box;
};

/// The stripes of all operands, in order. The operands must have fixed-width dtypes.
std::vector<Stripe> stripes_of(std::span<const Operands> operands);

/// Calls `visit` with the position of each stripe, on all threads.
void for_each_stripe(std::span<const Operands> operands, std::span<const Stripe> stripes,
                     Engine& engine, const std::function<void(std::size_t, Worker&)>& visit);

/// Hands a stripe's cells to `consume` in C order, batch_elements at a time and then the rest, for
/// as long as it returns true.
void for_each_batch(const Operands& operands, const Box& box, Worker& worker,
                    const std::function<bool(Bytes first, Bytes second)>& consume);

/// Computes one `Total` for each Operands. `add(total, index, first, second)` adds a batch to the
/// total of a stripe, and the stripes' totals are merged in order with `+=`.
template <typename Total, typename Add>
std::vector<Total> reduce(std::span<const Operands> operands, Engine& engine, const Add& add) {
  const std::vector<Stripe> stripes = stripes_of(operands);
  std::vector<Total> parts(stripes.size());
  for_each_stripe(operands, stripes, engine, [&](std::size_t i, Worker& worker) {
    const Stripe& stripe = stripes[i];
    Total part{};
    for_each_batch(operands[stripe.index], stripe.box, worker, [&](Bytes first, Bytes second) {
      add(part, stripe.index, first, second);
      return true;
    });
    parts[i] = part;
  });
  std::vector<Total> totals(operands.size());
  for (std::size_t i = 0; i < stripes.size(); ++i) totals[stripes[i].index] += parts[i];
  return totals;
}

/// Whether the two tensors of each pair, which have one dtype, have the same bytes. Stops reading
/// a pair at its first difference.
std::vector<bool> same_bytes(std::span<const Operands> pairs, Engine& engine);

}  // namespace tensorgraft
