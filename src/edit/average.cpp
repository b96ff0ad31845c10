#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"
#include "checkpoint/partitions.h"
#include "edit/concerns.h"
#include "kernels/numbers.h"
#include "tensor/expression/expression.h"
#include "tensor/impl.h"
#include "tensor/kinds.h"
#include "tensor/stream.h"
#include "tensorgraft/values.h"

namespace tensorgraft {
namespace {

std::vector<double> checked_weights(std::span<const double> weights, std::size_t inputs) {
  if (inputs == 0) throw invalid_argument("there is nothing to average");
  if (weights.empty()) return checked_weights(std::vector<double>(inputs, 1), inputs);
  if (weights.size() != inputs) {
    throw invalid_argument("{} for {}; give one for each", counted(weights.size(), "weight"),
                           counted(inputs, "checkpoint"));
  }
  double magnitude = 0;
  for (const double weight : weights) magnitude += std::fabs(weight) / static_cast<double>(inputs);
  if (!std::isfinite(magnitude) || magnitude == 0)
    throw invalid_argument("weights must be finite numbers, and not all 0");
  // Scaling by a power of two is exact, and keeps any weights from overflowing the sums.
  std::vector<double> scaled;
  const int exponent = std::ilogb(magnitude) + std::ilogb(inputs) + 2;
  for (const double weight : weights) scaled.push_back(std::ldexp(weight, -exponent));
  constexpr double rounding_of_decimals = 1e-12;
  if (std::fabs(std::accumulate(scaled.begin(), scaled.end(), 0.0)) < rounding_of_decimals) {
    throw invalid_argument(
        "the weights add up to 0, and a mean divides by their sum. For a difference of "
        "checkpoints, use --with and --compute");
  }
  // A sum that is a power of two can go into the weights, which saves a division for each value.
  if (const double total = std::accumulate(scaled.begin(), scaled.end(), 0.0);
      std::ranges::min(scaled) >= 0 && total == std::ldexp(1, std::ilogb(total))) {
    for (double& weight : scaled) weight /= total;
  }
  return scaled;
}

/// The entry of `other` for one of `own`: by its name, or else by a name tied to it.
const Entry& counterpart(const Checkpoint& own, const Entry& entry, const Checkpoint& other) {
  if (const Entry* found = other.find(entry.name)) return *found;
  for (const Entry* tied : own.tied_to(entry)) {
    if (const Entry* found = other.find(tied->name)) return *found;
  }
  throw invalid_argument("it is missing here, but {} has it. `tensorgraft diff` lists such names",
                         printable(own.traits().path))
      .in_file(other.traits().path)
      .in_tensor(entry.name);
}

/// The same tensor in each input.
std::vector<const Entry*> counterparts_of(const Entry& entry, std::span<const Checkpoint> inputs) {
  std::vector<const Entry*> counterparts;
  for (const Checkpoint& input : inputs) {
    counterparts.push_back(&counterpart(inputs.back(), entry, input));
    require_values(input, *counterparts.back());
    const Tensor& tensor = counterparts.back()->tensor;
    const auto fail = [&](Error error) {
      throw error.in_file(input.traits().path).in_tensor(entry.name);
    };
    const DTypeKind kind = info(tensor.dtype()).kind;
    if (kind == DTypeKind::opaque || tensor.impl().has_scales()) {
      fail(unimplemented("it is quantized as {}, which cannot be averaged. Add --dequantize DTYPE",
                         name_of(tensor.dtype())));
    }
    if (tensor.shape() != entry.tensor.shape() || kind != info(entry.tensor.dtype()).kind) {
      fail(invalid_argument("it is {} {} here, but {} {} in {}", name_of(tensor.dtype()),
                            to_string(tensor.shape()), name_of(entry.tensor.dtype()),
                            to_string(entry.tensor.shape()),
                            printable(inputs.back().traits().path)));
    }
  }
  return counterparts;
}

bool is_averaged(const Entry& entry) {
  const DType dtype = entry.tensor.dtype();
  return entry.role != Role::step && (is_floating(dtype) || is_complex(dtype));
}

/// Whether the entry says what the cells of others stand for, as indices, keys, masks and scales
/// do. Counters and the states of random generators differ from step to step, and say nothing.
bool must_agree(const Entry& entry) {
  const Relation relation = relation_of(entry);
  if (relation == Relation::keys || relation == Relation::scale ||
      entry.name.ends_with("zero_point"))
    return true;
  if (relation == Relation::factor) return entry.slot.ends_with("mask");
  const Tensor& tensor = entry.tensor;
  if (is_averaged(entry) || tensor.elements() <= 1 || tensor.dtype() == DType::variant ||
      entry.role == Role::optimizer)
    return false;
  constexpr std::int64_t torch_generator_bytes = 5056;
  if (tensor.dtype() == DType::uint8 && tensor.shape() == Shape{torch_generator_bytes})
    return false;
  const std::string name = lowercase(entry.name);
  return std::ranges::none_of(
      std::array{"rng", "random_state", "seed", "_state_var", "-freqs", "-versions"},
      [&](const char* word) { return contains(name, word); });
}

Concern integers_disagree() {
  return {{"values",
           {},
           "these integers, keys, masks or scales differ between the inputs, so the same position "
           "may not mean the same in each. For quantized weights, add --dequantize DTYPE"},
          {},
          "they only count, or do not bear on the weights; the last input's integers are taken"};
}

Concern parts_disagree() {
  return {
      {"partitions",
       {},
       "these tables have other numbers of parts in some inputs, and so other ids in their rows "
       "if they are looked up by mod. Give the edit --repartition, to store them alike"},
      {},
      "they are looked up with \"div\""};
}

/// Whether it may be a mean of squares, whose root a model or an optimizer takes.
bool may_be_variance(const Entry& entry) {
  const std::string_view path = variable_path(entry.name);
  return entry.role == Role::slot || path.ends_with("running_var") || path.ends_with("variance");
}

Concern variances_extrapolated() {
  return {{"values",
           {},
           "a negative weight can make these variances or slots negative, and their roots NaN. "
           "--drop-optimizer leaves slots out"},
          {},
          "you will check them, or estimate them anew"};
}

void check_counterparts(std::span<const Entry* const> counterparts, const JobOptions& job,
                        Concerns& concerns) {
  const Entry& last = *counterparts.back();
  const bool compares = must_agree(last);
  for (const Entry* other : counterparts.first(counterparts.size() - 1)) {
    if (axis_of(*other, 0).mod_parts != axis_of(last, 0).mod_parts &&
        axis_of(*other, 0).has_ids() && axis_of(last, 0).has_ids())
      return concerns.raise(parts_disagree(), last.name);
    const auto may_be_mod = [](const Entry& entry) {
      return axis_of(entry, 0).mod_parts > 0 || has_unknown_order(entry);
    };
    if (row_parts(*other) != row_parts(last) && (may_be_mod(*other) || may_be_mod(last)))
      return concerns.raise(parts_disagree(), last.name);
    if (compares && !same_values(other->tensor, last.tensor, job))
      return concerns.raise(integers_disagree(), last.name);
  }
}

/// Rounds once, even where an edit has cast the inputs to a narrower dtype.
Entry mean_of(Entry entry, std::span<const Entry* const> counterparts,
              const std::vector<double>& shares) {
  Expression sum =
      in_precision(before_rounding(counterparts[0]->tensor) * shares[0], DType::float64);
  for (std::size_t i = 1; i < counterparts.size(); ++i)
    sum = sum + (before_rounding(counterparts[i]->tensor) * shares[i]);
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  const Tensor mean = evaluate(total == 1 ? sum : sum / total, entry.tensor.dtype(),
                               rounding_for(entry, entry.tensor.dtype(), Overflow::fail));
  return computed(std::move(entry), mean, counterparts);
}

bool same_tensor(const Entry* a, const Entry* b) {
  return a == b || (a->tie != 0 && a->tie == b->tie);
}

}  // namespace

Checkpoint average(std::span<const Checkpoint> checkpoints, std::span<const double> weights,
                   const JobOptions& job) {
  const std::vector<double> shares = checked_weights(weights, checkpoints.size());
  const bool extrapolates = std::ranges::min(shares) < 0 && std::ranges::max(shares) > 0;
  std::vector<Checkpoint> inputs;
  Concerns concerns;
  for (const Checkpoint& checkpoint : checkpoints) {
    // Only for a table with parts does a graph say anything that matters here.
    const bool has_parts = std::ranges::any_of(
        checkpoint.entries(), [](const Entry& entry) { return entry.partitions.size() > 1; });
    inputs.push_back(has_parts ? fully_described(checkpoint) : checkpoint);
    concerns.add(checkpoint.traits().concerns);
  }
  const Checkpoint& last = inputs.back();
  for (const Checkpoint& input : inputs) {
    for (const Entry& entry : input.entries()) {
      if (!is_bookkeeping(entry)) counterpart(input, entry, last);
    }
  }
  std::vector<Entry> entries(last.all_entries().begin(), last.all_entries().end());
  std::vector<std::string> untied;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = last.all_entries()[i];
    if (is_bookkeeping(entry)) continue;
    const std::vector<const Entry*> counterparts = counterparts_of(entry, inputs);
    check_counterparts(counterparts, job, concerns);
    if (!is_averaged(entry)) continue;
    if (extrapolates && may_be_variance(entry))
      concerns.raise(variances_extrapolated(), entry.name);
    if (repeats_a_tie(last, entry)) {
      const Entry& first = *last.tied_to(entry).front();
      if (std::ranges::equal(counterparts, counterparts_of(first, inputs), same_tensor)) {
        entries[i] =
            computed(entry, entries[&first - last.all_entries().data()].tensor, counterparts);
        continue;
      }
      entries[i].tie = 0;
      untied.push_back(entry.name);
    }
    entries[i] = mean_of(std::move(entries[i]), counterparts, shares);
  }
  Traits traits = last.traits();
  traits.concerns = concerns.list();
  if (!untied.empty()) {
    traits.notes.push_back("no longer tied, as not every input ties them: " + some_of(untied));
  }
  return Checkpoint(std::move(entries), std::move(traits));
}

}  // namespace tensorgraft
