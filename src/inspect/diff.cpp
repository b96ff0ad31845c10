#include "tensorgraft/diff.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/lookup.h"
#include "checkpoint/spelling.h"
#include "formats/stored_values.h"
#include "inspect/renames.h"
#include "kernels/distance.h"
#include "tensor/quantization.h"
#include "tensor/stream.h"
#include "tensor/stripes.h"

namespace tensorgraft {
namespace {

struct Pair {
  const Entry* a;
  const Entry* b;

  DType a_dtype() const { return a->tensor.dtype(); }
  DType b_dtype() const { return b->tensor.dtype(); }
  bool has_values() const { return a->tensor.has_values() && b->tensor.has_values(); }
  bool has_comparable_numbers() const {
    return (is_real(a_dtype()) && is_real(b_dtype())) ||
           (is_complex(a_dtype()) && is_complex(b_dtype()));
  }
  std::string dtypes() const {
    return formatted("{} -> {}", name_of(a_dtype()), name_of(b_dtype()));
  }
};

std::vector<Operands> operands_of(std::span<const Pair> pairs) {
  std::vector<Operands> operands;
  for (const auto& [a, b] : pairs) operands.push_back({&a->tensor.impl(), &b->tensor.impl()});
  return operands;
}

std::uint64_t total_bytes(std::span<const Pair> pairs) {
  std::uint64_t bytes = 0;
  for (const auto& [a, b] : pairs) bytes += a->tensor.bytes() + b->tensor.bytes();
  return bytes;
}

/// Compares the tensors whose names both sides have. Most pairs have equal bytes, which is fast to
/// check. Only the others are read again, as numbers.
class Comparison {
 public:
  Comparison(Diff& result, const DiffOptions& options) : result_(result), options_(options) {}

  void add(const Pair& pair) {
    const Tensor& a = pair.a->tensor;
    const Tensor& b = pair.b->tensor;
    const bool retyped = a.dtype() != b.dtype();
    if (a.shape() != b.shape()) {
      differs(pair, formatted("shape {} -> {}", to_string(a.shape()), to_string(b.shape())));
    } else if (retyped && !(pair.has_values() && pair.has_comparable_numbers())) {
      differs(pair, "dtype " + pair.dtypes());
    } else if (!pair.has_values()) {
      ++unread_;
    } else if (!same_quantization(a, b, options_.job)) {
      differs(pair, "the quantization parameters differ");
    } else if (holds_strings(a.dtype())) {
      if (!same_values(a, b, options_.job)) differs(pair, "the strings differ");
    } else {
      (retyped ? by_numbers_ : by_bytes_).push_back(pair);
    }
    ++pairs_;
  }

  void finish() {
    Engine engine(options_.job, total_bytes(by_bytes_) + total_bytes(by_numbers_));
    compare_bytes(engine);
    compare_numbers(engine);
    engine.verify();
    result_.same = pairs_ - result_.changed.size();
    result_.without_values = unread_;
    if (unread_ > 0) {
      result_.notes.push_back(
          formatted("only names, dtypes and shapes are compared for {} without values",
                    counted(unread_, "tensor")));
    }
  }

 private:
  void differs(const Pair& pair, std::string what) {
    result_.changed.push_back({pair.a->name, std::move(what)});
  }

  void compare_bytes(Engine& engine) {
    const std::vector<bool> same = same_bytes(operands_of(by_bytes_), engine);
    for (std::size_t i = 0; i < same.size(); ++i) {
      if (same[i]) continue;
      const Pair& pair = by_bytes_[i];
      pair.has_comparable_numbers() ? by_numbers_.push_back(pair)
                                    : differs(pair, "the bytes differ");
    }
  }

  void compare_numbers(Engine& engine) {
    const std::vector<Distance> distances = reduce<Distance>(
        operands_of(by_numbers_), engine, [&](Distance& total, std::size_t i, Bytes a, Bytes b) {
          const Pair& pair = by_numbers_[i];
          total += Distance::of(pair.a_dtype(), a, pair.b_dtype(), b, options_.atol, options_.rtol);
        });
    std::vector<std::string> retyped;
    for (std::size_t i = 0; i < distances.size(); ++i) {
      const Pair& pair = by_numbers_[i];
      const Distance& distance = distances[i];
      const bool same_dtype = pair.a_dtype() == pair.b_dtype();
      if (distance.differing == 0) {
        if (!same_dtype) retyped.push_back(pair.a->name);
        continue;
      }
      result_.changed.push_back(
          {pair.a->name,
           formatted("{} of {}{}", with_commas(distance.differing),
                     counted(pair.a->tensor.elements(), "value"),
                     same_dtype ? "" : ", " + pair.dtypes()),
           Change::Measure{distance.differing, distance.largest, distance.relative()}});
    }
    if (!retyped.empty()) {
      result_.notes.push_back("the values agree, but the dtypes differ: " + some_of(retyped));
    }
  }

  Diff& result_;
  const DiffOptions& options_;
  std::vector<Pair> by_bytes_;
  std::vector<Pair> by_numbers_;
  std::uint64_t pairs_ = 0;
  std::uint64_t unread_ = 0;
};

/// The sort key of a change. A change that cannot be measured ranks as the worst.
std::pair<double, double> severity_of(const Change& change) {
  if (!change.measure) return {INFINITY, INFINITY};
  return {change.measure->relative, change.measure->largest};
}

}  // namespace

Diff diff(const Checkpoint& a, const Checkpoint& b, const DiffOptions& options) {
  for (const double tolerance : {options.atol, options.rtol}) {
    if (!std::isfinite(tolerance) || tolerance < 0) {
      throw invalid_argument("a tolerance must be a number from 0 on, not {}", tolerance);
    }
  }
  const Checkpoint second = with_stored_values(b);
  const Checkpoint first = with_float4_spelling(with_stored_values(a), second);
  Diff result;
  Comparison comparison(result, options);
  for (const Entry& entry : first.all_entries()) {
    const Entry* other = second.find(entry.name);
    if (other != nullptr && !is_bookkeeping(entry)) comparison.add({&entry, other});
  }
  comparison.finish();
  std::ranges::stable_sort(result.changed, std::greater(), severity_of);
  pair_renamed(first, second, options.job, result);
  return result;
}

}  // namespace tensorgraft
