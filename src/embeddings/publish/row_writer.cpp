#include "embeddings/publish/row_writer.h"

#include <utility>

#include "base/box.h"
#include "redis/bulk.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::size_t queued_bytes = 256 << 10;

}  // namespace

std::int64_t RowWriter::write(const Batch& batch, const RowIds& ids, Bytes rows,
                              redis::Client& client) {
  const StoredTable& table = batch.table;
  const std::size_t size = table.layers.empty() ? table.value_bytes() : row_bytes(table);
  const auto value = [&](std::size_t i) { return as_text(rows).substr(i * size, size); };
  if (table.layers.empty()) {
    KeyNames names(store_.prefix(), manifest_.own_layer(batch.table_id));
    const std::int64_t first_key = batch.first_row / table.rows_per_key;
    redis::set_values(
        client, divide_up(batch.rows, table.rows_per_key),
        [&](std::int64_t i) { return table.keyed() ? names(ids, i) : names(first_key + i); }, value,
        claim_.row_ttl());
    return batch.rows;
  }
  const std::vector<bool>& changed = changes_.tables[batch.table_id].rows;
  KeyNames names(store_.prefix(), manifest_.version, batch.table_id, KeyKind::row);
  std::int64_t count = 0;
  for (std::size_t i = 0; !changed.empty() && i < ids.size(); ++i) {
    if (!changed[batch.first_row + i]) continue;
    queue(names(ids, i), std::string(value(i)), client);
    ++count;
  }
  return count;
}

void RowWriter::finish(redis::Client& client) {
  for (std::size_t id = 0; id < changes_.tables.size(); ++id) {
    const auto queue_all = [&](KeyKind kind, std::span<const Spool::Range> values) {
      KeyNames names(store_.prefix(), manifest_.version, id, kind);
      for (std::int64_t i = 0; i < std::ssize(values); ++i)
        queue(names(i), changes_.spool->read(values[i]), client);
    };
    queue_all(KeyKind::digests, changes_.tables[id].digests);
    queue_all(KeyKind::index, changes_.tables[id].index);
  }
  send(std::exchange(pending_, {}), client);
}

void RowWriter::queue(std::string_view key, std::string value, redis::Client& client) {
  std::unique_lock lock(mutex_);
  pending_.bytes += key.size() + value.size();
  pending_.values.emplace_back(key, std::move(value));
  if (pending_.bytes < queued_bytes) return;
  const Pending full = std::exchange(pending_, {});
  lock.unlock();
  send(full, client);
}

void RowWriter::send(const Pending& pending, redis::Client& client) const {
  const auto& values = pending.values;
  redis::set_values(
      client, values.size(), [&](std::size_t i) -> std::string_view { return values[i].first; },
      [&](std::size_t i) -> std::string_view { return values[i].second; }, claim_.row_ttl());
}

}  // namespace tensorgraft::embeddings
