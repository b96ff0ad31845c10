#include "embeddings/delta/row_digests.h"

#include <algorithm>
#include <numeric>

#include "base/box.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::size_t word_bytes = sizeof(std::uint64_t);
constexpr std::int64_t rows_per_piece = 8192;
/// So many digests are sorted at a time, within the processor's cache.
constexpr std::int64_t rows_per_partition = 32768;
/// With more rows, the partitions grow instead.
constexpr std::int64_t most_partitions = 4096;
constexpr std::int64_t buffered_rows = 256;

/// Below this width, a large table in blocks is smaller than the digests and the index of a delta.
constexpr std::int64_t narrow_row_bytes = 32;
constexpr std::int64_t small_table_rows = 100'000;

/// Sorts the digests of one of `count` partitions. Places are spread evenly, so a counting sort
/// leaves only a few for each comparison sort.
void sort_partition(std::span<const RowDigest> digests, std::size_t count,
                    std::vector<RowDigest>& sorted) {
  const std::size_t buckets = digests.size();
  // The product wraps around to the place's position within its partition.
  const auto bucket = [&](const RowDigest& one) {
    return range_of_place(one.place * count, buckets);
  };
  std::vector<std::size_t> ends(buckets + 1);
  for (const RowDigest& one : digests) ++ends[bucket(one) + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  sorted.resize(digests.size());
  for (const RowDigest& one : digests) sorted[ends[bucket(one)]++] = one;
  for (std::size_t i = 0, start = 0; i < buckets; start = ends[i++]) {
    if (ends[i] - start > 1)
      std::ranges::sort(std::span(sorted).subspan(start, ends[i] - start), {}, &RowDigest::place);
  }
}

}  // namespace

bool stores_digests(const Manifest& manifest, const StoredTable& table) {
  const bool is_narrow = table.layout == KeyLayout::blocks && row_bytes(table) < narrow_row_bytes &&
                         table.rows > small_table_rows;
  return !manifest.rows_expire() && table.role != TableRole::tensor && !is_narrow;
}

RowDigests::RowDigests(const Manifest& manifest, Spool& spool) : spool_(spool) {
  for (const StoredTable& table : manifest.tables) {
    const std::uint64_t bytes = table.rows * word_bytes;
    const bool is_kept = table.keyed() || stores_digests(manifest, table);
    tables_.push_back(
        {spool.reserve(is_kept ? bytes : 0), spool.reserve(table.keyed() ? bytes : 0)});
  }
}

DigestSink RowDigests::sink() {
  return [this](const Batch& batch, const RowIds& ids, std::span<const std::uint64_t> digests) {
    const Columns& columns = tables_[batch.table_id];
    const std::uint64_t offset = batch.first_row * word_bytes;
    if (columns.digests.size > 0)
      spool_.write(columns.digests.offset + offset, std::as_bytes(digests));
    if (columns.places.size == 0) return;
    std::vector<std::uint64_t> places(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) places[i] = ids.place(i);
    spool_.write(columns.places.offset + offset, std::as_bytes(std::span(places)));
  };
}

void RowDigests::for_each_piece(const Columns& columns,
                                const std::function<void(std::span<const RowDigest>)>& take) const {
  const auto rows = static_cast<std::int64_t>(columns.digests.size / word_bytes);
  const bool is_keyed = columns.places.size > 0;
  std::vector<RowDigest> piece;
  for (std::int64_t first = 0; first < rows; first += rows_per_piece) {
    piece.resize(std::min(rows_per_piece, rows - first));
    const auto read = [&](Spool::Range column) {
      return spool_.read({column.offset + (first * word_bytes), piece.size() * word_bytes});
    };
    const std::string digests = read(columns.digests);
    const std::string places = is_keyed ? read(columns.places) : "";
    for (std::int64_t i = 0; i < std::ssize(piece); ++i) {
      piece[i] = {is_keyed ? load<std::uint64_t>(&places[i * word_bytes]) : first + i,
                  load<std::uint64_t>(&digests[i * word_bytes]), first + i};
    }
    take(piece);
  }
}

void RowDigests::in_place_order(std::size_t table,
                                const std::function<void(std::span<const RowDigest>)>& take) const {
  const Columns& columns = tables_[table];
  if (columns.places.size == 0) {
    for_each_piece(columns, take);
    return;
  }
  struct Partition {
    std::vector<Spool::Range> spooled;
    std::vector<RowDigest> buffer;
  };
  const auto rows = static_cast<std::int64_t>(columns.places.size / word_bytes);
  std::vector<Partition> partitions(std::min(divide_up(rows, rows_per_partition), most_partitions));
  const std::size_t full = std::max(buffered_rows, rows_per_partition / std::ssize(partitions));
  Spool spool(rows_per_partition * sizeof(RowDigest) * 16);
  for_each_piece(columns, [&](std::span<const RowDigest> piece) {
    for (const RowDigest& one : piece) {
      auto& [spooled, buffer] = partitions[range_of_place(one.place, partitions.size())];
      buffer.push_back(one);
      if (buffer.size() < full) continue;
      spooled.push_back(spool.append(std::as_bytes(std::span(buffer))));
      buffer.clear();
    }
  });
  std::vector<RowDigest> digests;
  std::vector<RowDigest> sorted;
  for (const auto& [spooled, buffer] : partitions) {
    digests.resize((spooled.size() * full) + buffer.size());
    for (std::size_t i = 0; i < spooled.size(); ++i)
      spool.read(spooled[i].offset, std::as_writable_bytes(std::span(&digests[i * full], full)));
    std::ranges::copy_backward(buffer, digests.end());
    sort_partition(digests, partitions.size(), sorted);
    take(sorted);
  }
}

}  // namespace tensorgraft::embeddings
