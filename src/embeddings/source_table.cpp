#include "embeddings/source_table.h"

#include <algorithm>
#include <tuple>

#include "base/errors.h"
#include "base/text.h"
#include "kernels/numbers.h"
#include "tensor/kinds.h"
#include "tensor/stream.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::size_t string_memory_bytes = 1 << 20;
constexpr std::size_t string_buffer_bytes = 64 << 10;

void check_table(const SourceTable& table) {
  const std::string name = table_title(table.role, table.name);
  if (!is_utf8(table.name) || table.name.find_first_of("\t\r\n") != std::string::npos)
    throw invalid_argument("the name of {} is not a plain line of UTF-8; rename it", name);
  if (table.role != TableRole::tensor && !can_be_table(table.rows))
    throw invalid_argument("{} is no matrix of floats or integers", name);
  if (table.ids && ((table.ids->dtype() != DType::int64 && table.ids->dtype() != DType::string) ||
                    table.ids->shape() != Shape{table.rows.shape()[0]}))
    throw invalid_argument("{} needs one int64 id or one string for each row", name);
  if (!table.rows.has_values())
    throw invalid_argument("{} has no values, as it comes from a spec", name);
}

/// A table with string keys, whose rows are ids.
SourceTable vocabulary_table(const Table& table, const Vocabulary& vocabulary) {
  if (vocabulary.tokens.dtype() != DType::string || vocabulary.ids.dtype() != DType::int64 ||
      info_of(table).has_string_keys) {
    throw invalid_argument("the vocabulary of table {} must lead from strings to its int64 ids",
                           in_quotes(table.name));
  }
  const Tensor ids = reshape(vocabulary.ids, {vocabulary.ids.elements(), 1});
  return {{table.name, ids, vocabulary.tokens}, TableRole::vocabulary, {}, vocabulary.unknown_id};
}

/// A table whose rows, one after another, are the tensor's values.
SourceTable tensor_table(const DenseTensor& dense) {
  const Tensor& tensor = dense.tensor;
  if (!can_be_dense(tensor.dtype())) {
    throw unimplemented("dense tensor {} is {}, whose values are no whole bytes of plain numbers",
                        in_quotes(dense.name), name_of(tensor.dtype()));
  }
  const std::int64_t last = tensor.shape().empty() ? 0 : tensor.shape().back();
  const bool is_row = last > 0 && last * info(tensor.dtype()).cell_bytes <= block_bytes;
  const std::int64_t dim = is_row ? last : 1;
  return {{dense.name, reshape(tensor, {tensor.elements() / dim, dim})},
          TableRole::tensor,
          tensor.shape()};
}

}  // namespace

StringKeys::StringKeys(const Tensor& strings)
    : text_(string_memory_bytes), offsets_(string_memory_bytes) {
  const JobOptions job;
  Engine engine(job, 0);
  std::string text;
  std::vector<std::uint64_t> offsets{0};
  std::uint64_t end = 0;
  const auto flush = [&] {
    text_.append(bytes_of(std::exchange(text, {})));
    offsets_.append(std::as_bytes(std::span(offsets)));
    offsets.clear();
  };
  for_each_string(strings.impl(), engine.worker(), [&](std::string_view key) {
    text += key;
    offsets.push_back(end += key.size());
    longest_ = std::max(longest_, key.size());
    if (text.size() + offsets.size() > string_buffer_bytes) flush();
  });
  flush();
  engine.verify();
}

std::vector<std::string> StringKeys::read(std::int64_t first, std::int64_t count) const {
  std::vector<std::uint64_t> offsets(count + 1);
  offsets_.read(first * sizeof offsets[0], std::as_writable_bytes(std::span(offsets)));
  const std::string text = text_.read({offsets.front(), offsets.back() - offsets.front()});
  std::vector<std::string> keys(count);
  for (std::int64_t i = 0; i < count; ++i)
    keys[i] = text.substr(offsets[i] - offsets[0], offsets[i + 1] - offsets[i]);
  return keys;
}

RowIds SourceTable::read_ids(std::int64_t first, std::int64_t count, Worker& worker) const {
  if (string_keys) return {.tokens = string_keys->read(first, count)};
  if (!ids) return RowIds::counting(first, first + count);
  RowIds found{std::vector<std::int64_t>(count)};
  read_dense(ids->impl(), {{first}, {count}},
             std::as_writable_bytes(std::span(found.numbers)).data(), worker);
  return found;
}

std::vector<SourceTable> source_tables(ExportSource source) {
  std::vector<SourceTable> tables;
  for (Table& table : source.tables) {
    check_table(tables.emplace_back(SourceTable{std::move(table)}));
    if (const auto& vocabulary = tables.back().vocabulary)
      check_table(tables.emplace_back(vocabulary_table(tables.back(), *vocabulary)));
  }
  for (const DenseTensor& dense : source.dense)
    check_table(tables.emplace_back(tensor_table(dense)));
  const auto identity = [](const SourceTable& table) { return std::tie(table.role, table.name); };
  std::ranges::sort(tables, {}, identity);
  if (const auto twin = std::ranges::adjacent_find(tables, {}, identity); twin != tables.end())
    throw invalid_argument("two tables are called {}; rename or drop one", in_quotes(twin->name));
  for (SourceTable& table : tables) {
    if (table.ids && table.ids->dtype() == DType::string)
      table.string_keys = std::make_shared<const StringKeys>(*table.ids);
  }
  return tables;
}

TableInfo info_of(const Table& table) {
  return {table.name,
          table.rows.dtype(),
          table.rows.shape()[0],
          table.rows.shape()[1],
          table.ids ? std::nullopt : std::optional(table.strategy),
          table.ids && table.ids->dtype() == DType::string,
          table.vocabulary.has_value()};
}

StoredTable lay_out(const SourceTable& table, KeyLayout layout) {
  StoredTable stored{info_of(table), table.role, table.shape, table.unknown_id};
  if (table.role == TableRole::tensor || (layout == KeyLayout::blocks && !stored.keyed())) {
    stored.layout = KeyLayout::blocks;
    stored.rows_per_key = std::max<std::int64_t>(1, block_bytes / row_bytes(stored));
  }
  return stored;
}

Manifest lay_out_all(std::span<const SourceTable> tables, KeyLayout layout) {
  Manifest manifest{.layout = layout};
  for (const SourceTable& table : tables) manifest.tables.push_back(lay_out(table, layout));
  return manifest;
}

}  // namespace tensorgraft::embeddings
