#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "kernels/numbers.h"
#include "tensorgraft/embedding_reader.h"

namespace tensorgraft::embeddings {

Pooling parse_pooling(std::string_view name) {
  if (name == "sum") return Pooling::sum;
  if (name == "mean") return Pooling::mean;
  throw invalid_argument("bags are pooled by sum or mean, not {}", in_quotes(name));
}

PooledRows pool(const Rows& rows, std::span<const std::int64_t> offsets, Pooling pooling,
                std::span<const float> weights) {
  const std::int64_t ids = std::ssize(rows.has_row);
  if (offsets.empty() ? ids > 0
                      : offsets[0] != 0 || offsets.back() > ids || !std::ranges::is_sorted(offsets))
    throw invalid_argument("the offsets must start at 0, and rise to at most {}", ids);
  if (!weights.empty() && std::ssize(weights) != ids) {
    throw invalid_argument("there are {}, and {}", counted(ids, "id"),
                           counted(weights.size(), "weight"));
  }
  const std::size_t dim = rows.dim;
  const std::size_t size = dim * info(rows.dtype).cell_bytes;
  PooledRows pooled{std::vector<float>(offsets.size() * dim),
                    std::vector<std::int64_t>(offsets.size())};
  std::vector<double> row(dim);
  std::vector<double> sums(dim);
  for (std::size_t bag = 0; bag < offsets.size(); ++bag) {
    std::ranges::fill(sums, 0);
    double total_weight = 0;
    const std::int64_t end = bag + 1 < offsets.size() ? offsets[bag + 1] : ids;
    for (std::int64_t i = offsets[bag]; i < end; ++i) {
      if (!rows.has_row[i]) continue;
      const double weight = weights.empty() ? 1 : weights[i];
      widen(rows.dtype, Bytes(rows.values).subspan(i * size, size), row.data());
      for (std::size_t column = 0; column < dim; ++column) sums[column] += weight * row[column];
      total_weight += weight;
      ++pooled.counts[bag];
    }
    const double divisor = pooling == Pooling::mean ? total_weight : 1;
    for (std::size_t column = 0; divisor != 0 && column < dim; ++column)
      pooled.values[(bag * dim) + column] = static_cast<float>(sums[column] / divisor);
  }
  return pooled;
}

}  // namespace tensorgraft::embeddings
