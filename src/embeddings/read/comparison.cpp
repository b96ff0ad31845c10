#include "embeddings/read/comparison.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "embeddings/read/client_pool.h"

namespace tensorgraft::embeddings {

std::int64_t Comparison::add(const Batch& batch, std::size_t table, redis::Client& client) {
  enum class Row : std::uint8_t { missing, different, equal };

  const RowIds ids = batch.read_ids();
  const std::string_view expected = as_text(batch.read_rows());
  const std::size_t size = row_bytes(batch.table);
  std::vector<Row> rows(batch.rows, Row::missing);
  version_.read(client, table, ids, [&](std::size_t i, std::string_view row) {
    rows[i] = row == expected.substr(i * size, size) ? Row::equal : Row::different;
  });

  const std::scoped_lock lock(mutex_);
  if (batch.table.role == TableRole::table) rows_ += rows.size();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == Row::equal) continue;
    Faults& faults = faults_[{table, rows[i] == Row::different}];
    const bool is_lowest =
        faults.rows++ == 0 || (ids.tokens.empty() ? ids.numbers[i] < faults.first.numbers[0]
                                                  : ids.tokens[i] < faults.first.tokens[0]);
    if (is_lowest) faults.first = ids.slice(i, i + 1);
  }
  return batch.rows - std::ranges::count(rows, Row::equal);
}

void Comparison::add_all(std::span<const SourceTable> tables, const redis::Client& client,
                         const JobOptions& job) {
  const Manifest& manifest = version_.manifest();
  std::vector<std::size_t> ids;
  std::vector<StoredTable> layouts;
  for (const SourceTable& table : tables)
    layouts.push_back(manifest.tables.at(
        ids.emplace_back(manifest.find(table.role, table.name).value_or(SIZE_MAX))));
  RowScan scan(tables, layouts, job);
  scan.expect_rows();
  ClientPool(client).run(
      scan, [&](const Batch& batch, redis::Client& own) { add(batch, ids[batch.table_id], own); });
  scan.verify();
}

std::optional<std::string> Comparison::first_problem() const {
  if (faults_.empty()) return std::nullopt;
  const auto [table, cause] = problems().front();
  return formatted("reading back {} found {}", version_.manifest().tables[table].title(), cause);
}

std::vector<std::pair<std::size_t, std::string>> Comparison::problems() const {
  std::vector<std::pair<std::size_t, std::string>> problems;
  problems.reserve(faults_.size());
  for (const auto& [where, faults] : faults_) {
    problems.emplace_back(
        where.first, formatted("{} {} in Redis, the first at id {}", counted(faults.rows, "row"),
                               where.second ? "different" : "missing", faults.first.shown(0)));
  }
  return problems;
}

}  // namespace tensorgraft::embeddings
