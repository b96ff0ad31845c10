#include <cmath>

#include "kernels/numbers.h"
#include "kernels/summary.h"
#include "tensor/stripes.h"
#include "tensorgraft/values.h"

namespace tensorgraft {
namespace {

Statistics statistics_of(const Summary& summary) {
  if (summary.finite == 0) return {NAN, NAN, NAN, NAN, summary.nan, summary.inf, 0};
  return {summary.min,
          summary.max,
          static_cast<double>(summary.mean),
          static_cast<double>(std::sqrt(summary.squares / summary.finite)),
          summary.nan,
          summary.inf,
          summary.zeros};
}

}  // namespace

std::vector<std::optional<Statistics>> statistics(const std::vector<Tensor>& tensors,
                                                  const JobOptions& job) {
  const auto has_numbers = [](const Tensor& t) { return t.has_values() && is_numeric(t.dtype()); };
  std::vector<Operands> operands;
  std::uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (!has_numbers(tensor)) continue;
    operands.push_back({&tensor.impl()});
    bytes += tensor.bytes();
  }
  Engine engine(job, bytes);
  const std::vector<Summary> summaries =
      reduce<Summary>(operands, engine, [&](Summary& total, std::size_t i, Bytes values, Bytes) {
        total += Summary::of(operands[i].first->dtype(), values);
      });
  engine.verify();

  std::vector<std::optional<Statistics>> results;
  auto summary = summaries.begin();
  for (const Tensor& tensor : tensors) {
    results.push_back(has_numbers(tensor) ? std::optional(statistics_of(*summary++))
                                          : std::nullopt);
  }
  return results;
}

}  // namespace tensorgraft
