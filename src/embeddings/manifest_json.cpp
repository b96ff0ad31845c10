// A manifest as JSON.

#include <algorithm>
#include <array>
#include <charconv>

#include "base/box.h"
#include "base/errors.h"
#include "base/text.h"
#include "codec/json.h"
#include "embeddings/manifest.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::int64_t full_format = 1;
constexpr std::int64_t delta_format = 2;

constexpr std::array all_roles{TableRole::table, TableRole::vocabulary, TableRole::tensor};

/// A delta has no member "tables", so that even a reader that ignores the format cannot take the
/// rows that it shares for unknown ids.
std::string_view list_name(TableRole role, std::int64_t format) {
  if (role == TableRole::table) return format == full_format ? "tables" : "layered_tables";
  return role == TableRole::vocabulary ? "vocabularies" : "dense";
}

std::optional<std::int64_t> integer_if_any(const Json& json, std::string_view key) {
  const Json* member = json.find(key);
  return member != nullptr ? std::optional(member->integer()) : std::nullopt;
}

std::string string_if_any(const Json& json, std::string_view key) {
  const Json* member = json.find(key);
  return member != nullptr ? member->string() : "";
}

/// Whether it is small enough for sums and products of counts not to overflow.
bool is_count(std::int64_t number) { return number >= 0 && number <= std::int64_t{1} << 56; }

bool fits_table(const Layer& layer, const StoredTable& table) {
  const bool in_blocks = layer.layout == KeyLayout::blocks;
  if (in_blocks && table.keyed()) return false;
  const std::int64_t most = in_blocks ? block_bytes / row_bytes(table) : 1;
  return is_count(layer.rows) && is_count(layer.digests.value_or(0)) && layer.rows_per_key >= 1 &&
         layer.rows_per_key <= std::max<std::int64_t>(most, 1);
}

Layer parse_layer(const Json& json) {
  return {json.at("version").string(),
          static_cast<std::size_t>(json.at("id").integer()),
          parse_layout(json.at("layout").string()),
          json.at("rows_per_key").integer(),
          json.at("rows").integer(),
          integer_if_any(json, "digests"),
          json.is_set("contiguous")};
}

StoredTable parse_table(const Json& json, TableRole role) {
  StoredTable table{{json.at("name").string(), parse_dtype(json.at("dtype").string()),
                     json.at("rows").integer(), json.at("dim").integer(), std::nullopt,
                     json.is_set("string_keys"), json.is_set("vocabulary")},
                    role};
  if (const Json* strategy = json.find("partition_strategy"))
    table.strategy = parse_strategy(strategy->string());
  if (role == TableRole::tensor) table.shape = json.at("shape").integers();
  table.unknown_id = integer_if_any(json, "unknown_id");
  table.crc32c = json.at("crc32c").integer();
  if (const Json* digest = json.find("digest")) {
    const std::string& hex = digest->string();
    std::from_chars(hex.data(), hex.data() + hex.size(), table.digest.emplace(), 16);
  }
  if (const Json* layout = json.find("layout")) {
    table.layout = parse_layout(layout->string());
    table.rows_per_key = json.at("rows_per_key").integer();
  }
  table.repeated_ids = integer_if_any(json, "repeated_ids").value_or(0);
  table.digests = integer_if_any(json, "digests");
  if (const Json* layers = json.find("layers")) {
    for (const Json& layer : layers->array()) table.layers.push_back(parse_layer(layer));
    table.index_pages = json.at("index_pages").integer();
  }
  return table;
}

bool is_valid_table(const Manifest& manifest, std::size_t id) {
  const StoredTable& table = manifest.tables[id];
  const Tensor rows = Tensor::spec(table.dtype, {table.rows, table.dim});
  const bool suits_role =
      table.role == TableRole::tensor
          ? can_be_dense(table.dtype) && table.dim > 0 && !table.keyed() &&
                Tensor::spec(table.dtype, table.shape).elements() == rows.elements()
          : can_be_table(rows) &&
                (table.role == TableRole::table ||
                 (table.has_string_keys && table.dtype == DType::int64 && table.dim == 1));
  if (!suits_role || table.repeated_ids < 0 || (table.has_string_keys && !table.keyed()))
    return false;
  check_shape(table.dtype, {block_bytes, table.dim});
  const auto fits = [&](const Layer& layer) { return fits_table(layer, table); };
  return fits({.layout = table.layout, .rows_per_key = table.rows_per_key}) &&
         std::ranges::all_of(manifest.layers_of(id), fits) && table.layers.size() <= most_layers &&
         is_count(table.index_pages) && table.index_pages >= (table.layers.size() > 1 ? 1 : 0) &&
         (table.index_pages == 0 || !table.layers.empty());
}

Manifest parse_known_format(const Json& json, std::int64_t format) {
  Manifest manifest;
  if (const Json* version = json.find("version")) {
    manifest.version = version->string();
    manifest.sequence = json.at("sequence").integer();
    manifest.started = integer_if_any(json, "started").value_or(0);
    manifest.created += std::chrono::seconds(json.at("created").integer());
    if (const Json* ttl = json.find("ttl")) manifest.ttl.emplace(ttl->integer());
    manifest.keeps_rows = json.is_set("keeps_rows");
    manifest.was_staged = json.is_set("was_staged");
    manifest.layout = parse_layout(json.at("layout").string());
    manifest.servers = string_if_any(json, "servers");
  }
  if (format == delta_format) {
    manifest.base = json.at("base").string();
    for (const Json& name : json.at("depends_on").array())
      manifest.depends_on.push_back(name.string());
    if (manifest.depends_on.empty() || manifest.version.empty())
      throw data_loss("a delta must name itself and the versions that it depends on");
  }
  manifest.provenance = {string_if_any(json, "source"), integer_if_any(json, "step")};
  if (const Json* metadata = json.find("metadata")) {
    for (const Json& item : metadata->object())
      manifest.provenance.metadata[item.key()] = item.string();
  }
  for (const TableRole role : all_roles) {
    if (role != TableRole::table && json.find(list_name(role, format)) == nullptr) continue;
    for (const Json& table : json.at(list_name(role, format)).array()) {
      const std::size_t id = manifest.tables.size();
      const std::string title = manifest.tables.emplace_back(parse_table(table, role)).title();
      if (std::cmp_not_equal(table.at("id").integer(), id) || !is_valid_table(manifest, id))
        throw data_loss("{} makes no sense", title);
    }
  }
  return manifest;
}

void write_layers(JsonWriter& json, const Manifest& manifest, std::size_t id) {
  json.key("index_pages").integer(manifest.tables[id].index_pages).key("layers").begin_array();
  for (const Layer& layer : manifest.layers_of(id)) {
    json.begin_object().key("version").string(layer.version).key("id").integer(layer.table);
    json.key("layout").string(name_of(layer.layout));
    json.key("rows_per_key").integer(layer.rows_per_key).key("rows").integer(layer.rows);
    if (layer.digests) json.key("digests").integer(*layer.digests);
    if (layer.is_contiguous) json.key("contiguous").boolean(true);
    json.end();
  }
  json.end();
}

void write_table(JsonWriter& json, const Manifest& manifest, std::size_t id, bool with_layers) {
  const StoredTable& table = manifest.tables[id];
  write_members(json.begin_object(), table, id);
  if (table.role == TableRole::tensor) json.key("shape").integers(table.shape);
  if (table.unknown_id) json.key("unknown_id").integer(*table.unknown_id);
  if (manifest.version.empty()) {
    if (table.role != TableRole::tensor) json.key("ids_file").string(file_name(id, "ids"));
    json.key("rows_file").string(file_name(id, "rows"));
  } else {
    json.key("layout").string(name_of(table.layout));
    json.key("rows_per_key").integer(table.rows_per_key);
  }
  json.key("crc32c").integer(table.crc32c);
  if (table.digest) json.key("digest").string(formatted("{:016x}", *table.digest));
  if (table.repeated_ids > 0) json.key("repeated_ids").integer(table.repeated_ids);
  if (table.digests) json.key("digests").integer(*table.digests);
  if (with_layers) write_layers(json, manifest, id);
  json.end();
}

std::string manifest_text(const Manifest& manifest, bool is_summary) {
  const std::int64_t format = manifest.depends_on.empty() ? full_format : delta_format;
  JsonWriter json;
  json.begin_object().key("format").integer(format);
  if (!manifest.version.empty()) {
    json.key("version").string(manifest.version).key("sequence").integer(manifest.sequence);
    if (manifest.started != 0) json.key("started").integer(manifest.started);
    json.key("created").integer(manifest.created.time_since_epoch().count()).key("ttl");
    manifest.ttl ? json.integer(manifest.ttl->count()) : json.null();
    json.key("layout").string(name_of(manifest.layout));
    if (manifest.keeps_rows) json.key("keeps_rows").boolean(true);
    if (manifest.was_staged) json.key("was_staged").boolean(true);
    if (!manifest.servers.empty()) json.key("servers").string(manifest.servers);
  }
  if (format == delta_format)
    json.key("base").string(manifest.base).key("depends_on").strings(manifest.depends_on);
  write_members(json, manifest.provenance);
  for (const TableRole role : all_roles) {
    const auto& tables = manifest.tables;
    if (role != TableRole::table && std::ranges::count(tables, role, &StoredTable::role) == 0)
      continue;
    json.key(list_name(role, format)).begin_array();
    for (std::size_t id = 0; id < tables.size(); ++id) {
      if (tables[id].role == role)
        write_table(json, manifest, id, format == delta_format && !is_summary);
    }
    json.end();
  }
  return json.end().finish();
}

}  // namespace

Manifest Manifest::parse(std::string_view text) {
  std::int64_t format = 0;
  try {
    const Json json = Json::parse(text);
    format = json.at("format").integer();
    if (format == full_format || format == delta_format) return parse_known_format(json, format);
  } catch (const Error& error) {
    throw data_loss("the manifest is damaged, or is not tensorgraft's: {}", error.cause());
  }
  throw unimplemented("the manifest has format {}, and this tensorgraft reads formats {} and {}",
                      format, full_format, delta_format);
}

std::string Manifest::serialize() const { return manifest_text(*this, false); }

std::string Manifest::serialize_summary() const { return manifest_text(*this, true); }

void write_members(JsonWriter& json, const TableInfo& table, std::size_t id) {
  json.key("id").integer(id).key("name").string(table.name);
  json.key("rows").integer(table.rows).key("dim").integer(table.dim);
  json.key("dtype").string(name_of(table.dtype)).key("partition_strategy");
  table.strategy ? json.string(name_of(*table.strategy)) : json.null();
  if (table.has_string_keys) json.key("string_keys").boolean(true);
  if (table.has_vocabulary) json.key("vocabulary").boolean(true);
}

void write_members(JsonWriter& json, const Provenance& provenance) {
  json.key("source");
  provenance.source.empty() ? json.null() : json.string(provenance.source);
  json.key("step");
  provenance.step ? json.integer(*provenance.step) : json.null();
  json.key("metadata").begin_object();
  for (const auto& [key, value] : provenance.metadata) json.key(key).string(value);
  json.end();
}

}  // namespace tensorgraft::embeddings
