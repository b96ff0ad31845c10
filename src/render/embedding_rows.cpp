// What `embeddings get` prints.

#include <array>

#include "base/bytes.h"
#include "base/columns.h"
#include "base/format.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "kernels/numbers.h"
#include "render/embeddings.h"
#include "render/show/words.h"

namespace tensorgraft::embeddings {
namespace {

/// As text, a float has the fewest digits that identify it as a float32 or float64. JSON is exact.
std::vector<std::string> numbers_of(Bytes row, DType dtype, Rendering rendering) {
  if (rendering == Rendering::json || info(dtype).kind != DTypeKind::floating) {
    return show::json_words(dtype, row);
  }
  std::vector<double> values(row.size() / info(dtype).cell_bytes);
  widen(dtype, row, values.data());
  std::vector<std::string> numbers;
  for (const double value : values) {
    numbers.push_back(dtype == DType::float64 ? formatted("{}", value)
                                              : formatted("{}", static_cast<float>(value)));
  }
  return numbers;
}

std::string list_of(Bytes row, DType dtype, Rendering rendering) {
  return formatted("[{}]", joined(numbers_of(row, dtype, rendering), ", "));
}

void begin_rows(JsonWriter& json, const std::string& version, const std::string& table,
                DType dtype) {
  json.begin_object().key("version").string(version).key("table").string(table);
  json.key("dtype").string(tensorgraft::name_of(dtype));
}

}  // namespace

std::string render_rows(const std::string& table, const RowIds& ids, const Rows& rows,
                        Rendering rendering) {
  const std::size_t size = rows.dim * info(rows.dtype).cell_bytes;
  const auto values_of = [&](std::size_t i) {
    return list_of(Bytes(rows.values).subspan(i * size, size), rows.dtype, rendering);
  };
  if (rendering != Rendering::json) {
    Columns columns({{true, Color::bold}, {}});
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const std::string unknown = rows.has_row[i] ? "unknown token: " + values_of(i) : "unknown id";
      columns.add({ids.shown(i), rows.found[i] ? values_of(i) : unknown});
    }
    return columns.render(rendering == Rendering::colored_text);
  }
  JsonWriter json;
  begin_rows(json, rows.version, table, rows.dtype);
  json.key("rows").begin_array();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    json.begin_object().key("id");
    ids.tokens.empty() ? json.integer(ids.numbers[i]) : json.string(ids.tokens[i]);
    json.key("found").boolean(rows.found[i]).key("values");
    (rows.has_row[i] ? json.literal(values_of(i)) : json.null()).end();
  }
  return json.end().end().finish();
}

std::string render_pooled(const std::string& table, const Rows& rows, Pooling pooling,
                          Rendering rendering) {
  const PooledRows pooled = pool(rows, std::array<std::int64_t, 1>{0}, pooling);
  const std::string values =
      list_of(std::as_bytes(std::span(pooled.values)), DType::float32, rendering);
  if (rendering != Rendering::json)
    return formatted("{} of {}\n", values, counted(pooled.counts[0], "row"));
  JsonWriter json;
  begin_rows(json, rows.version, table, DType::float32);
  return json.key("count").integer(pooled.counts[0]).key("values").literal(values).end().finish();
}

}  // namespace tensorgraft::embeddings
