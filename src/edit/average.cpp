#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "kernels/numbers.h"
#include "tensor/blend.h"
#include "tensor/impl.h"
#include "tensorgraft/values.h"

namespace tensorgraft {
namespace {

std::vector<double> checked_weights(std::span<const double> weights, std::size_t inputs) {
  if (inputs == 0) throw invalid_argument("there is nothing to average");
  if (weights.empty()) return std::vector<double>(inputs, 1);
  if (weights.size() != inputs) {
    throw invalid_argument("{} for {}; give one for each", counted(weights.size(), "weight"),
                           counted(inputs, "checkpoint"));
  }
  const auto is_valid = [](double weight) { return std::isfinite(weight) && weight >= 0; };
  if (!std::ranges::all_of(weights, is_valid) || std::ranges::max(weights) == 0) {
    throw invalid_argument("weights must be numbers from 0 on, and not all 0");
  }
  // Scaling by a power of two is exact, and keeps any weights from overflowing the sums.
  std::vector<double> scaled;
  const int exponent = std::ilogb(std::ranges::max(weights));
  for (const double weight : weights) scaled.push_back(std::ldexp(weight, -exponent));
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
std::vector<const Entry*> column_of(const Entry& entry, std::span<const Checkpoint> inputs) {
  std::vector<const Entry*> column;
  for (const Checkpoint& input : inputs) {
    column.push_back(&counterpart(inputs.back(), entry, input));
    require_values(input, *column.back());
    const Tensor& tensor = column.back()->tensor;
    const auto fail = [&](Error error) {
      throw error.in_file(input.traits().path).in_tensor(entry.name);
    };
    const DTypeKind kind = info(tensor.dtype()).kind;
    if (kind == DTypeKind::opaque || tensor.impl().has_scales()) {
      fail(unimplemented("it is quantized as {}, which cannot be averaged",
                         name_of(tensor.dtype())));
    }
    if (tensor.shape() != entry.tensor.shape() || kind != info(entry.tensor.dtype()).kind) {
      fail(invalid_argument("it is {} {} here, but {} {} in {}", name_of(tensor.dtype()),
                            to_string(tensor.shape()), name_of(entry.tensor.dtype()),
                            to_string(entry.tensor.shape()),
                            printable(inputs.back().traits().path)));
    }
  }
  return column;
}

bool is_averaged(const Entry& entry) {
  const DType dtype = entry.tensor.dtype();
  return entry.role != Role::step && (is_floating(dtype) || is_complex(dtype));
}

bool same_tensor(const Entry* a, const Entry* b) {
  return a == b || (a->tie != 0 && a->tie == b->tie);
}

}  // namespace

Checkpoint average(std::span<const Checkpoint> inputs, std::span<const double> weights) {
  const std::vector<double> shares = checked_weights(weights, inputs.size());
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
    const std::vector<const Entry*> column = column_of(entry, inputs);
    if (!is_averaged(entry)) continue;
    if (repeats_a_tie(last, entry)) {
      const Entry& first = *last.tied_to(entry).front();
      if (std::ranges::equal(column, column_of(first, inputs), same_tensor)) {
        entries[i] = computed(entry, entries[&first - last.all_entries().data()].tensor, column);
        continue;
      }
      entries[i].tie = 0;
      untied.push_back(entry.name);
    }
    std::vector<Tensor> sources;
    for (const Entry* source : column) sources.push_back(source->tensor);
    entries[i] = computed(std::move(entries[i]), blend(std::move(sources), shares), column);
  }
  Traits traits = last.traits();
  if (!untied.empty()) {
    traits.notes.push_back("no longer tied, as not every input ties them: " + some_of(untied));
  }
  return Checkpoint(std::move(entries), std::move(traits));
}

}  // namespace tensorgraft
