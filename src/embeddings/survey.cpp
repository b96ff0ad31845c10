#include "embeddings/survey.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "kernels/summary.h"
#include "kernels/xxh3.h"

namespace tensorgraft::embeddings {
namespace {

/// The exponent bits of as many IEEE floats as fill a word. 0 for any other dtype.
std::uint64_t exponent_bits(DType dtype) {
  switch (dtype) {
    case DType::float16: return 0x7C007C007C007C00;
    case DType::bfloat16: return 0x7F807F807F807F80;
    case DType::float32: return 0x7F8000007F800000;
    case DType::float64: return 0x7FF0000000000000;
    default: return 0;
  }
}

bool are_finite(DType dtype, Bytes values) {
  if (info(dtype).kind != DTypeKind::floating) return true;
  if (const std::uint64_t exponents = exponent_bits(dtype)) {
    // Adding 1 to an exponent carries into the sign only if it is that of NaN or Inf.
    const std::uint64_t ones = exponents & ~(exponents << 1);
    std::uint64_t sums = 0;
    for (; values.size() >= sizeof sums; values = values.subspan(sizeof sums))
      sums |= (load<std::uint64_t>(values.data()) & exponents) + ones;
    if ((sums & ~exponents) != 0) return false;
  }
  const std::size_t step = batch_elements * info(dtype).cell_bytes;
  for (std::size_t at = 0; at < values.size(); at += step) {
    const Summary summary =
        Summary::of(dtype, values.subspan(at, std::min(step, values.size() - at)));
    if (summary.nan + summary.inf > 0) return false;
  }
  return true;
}

std::uint64_t count_non_finite_rows(const TableInfo& table, Bytes rows) {
  if (are_finite(table.dtype, rows)) return 0;
  std::uint64_t count = 0;
  for (const std::size_t size = row_bytes(table); !rows.empty(); rows = rows.subspan(size))
    count += are_finite(table.dtype, rows.first(size)) ? 0 : 1;
  return count;
}

std::vector<std::uint64_t> digests_of(const RowIds& ids, Bytes rows) {
  std::vector<std::uint64_t> digests(ids.numbers.begin(), ids.numbers.end());
  for (const std::string& token : ids.tokens) digests.push_back(xxh3(bytes_of(token)));
  hash_rows(rows, digests);
  return digests;
}

}  // namespace

std::vector<Survey> survey(std::span<const SourceTable> tables,
                           std::span<const StoredTable> layouts, const JobOptions& job,
                           std::optional<RowRange> range, const DigestTaker& take) {
  std::vector<Survey> surveys(tables.size());
  std::mutex mutex;
  RowScan scan(tables, layouts, job, range);
  scan.expect_rows();
  scan.run([&](const Batch& batch) {
    const RowIds ids = batch.read_ids();
    const Bytes rows = batch.read_rows();
    if (batch.worker.overflows > 0) {
      throw invalid_argument(
          "{} has values too large for {}, or many too small. Cast to a wider dtype",
          batch.table.title(), name_of(batch.table.dtype));
    }
    const std::vector<std::uint64_t> digests = digests_of(ids, rows);
    if (take) take(batch, ids, digests);
    const Survey found{batch.checksum_share(ids, rows), std::reduce(digests.begin(), digests.end()),
                       count_non_finite_rows(batch.table, rows)};
    const std::scoped_lock lock(mutex);
    surveys[batch.table_id] += found;
  });
  scan.verify();
  return surveys;
}

}  // namespace tensorgraft::embeddings
