// The names of partitioned tables, key-value tables and feature columns.

#include <array>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"

namespace tensorgraft {
namespace {

constexpr auto table_columns = std::to_array<std::string_view>(
    {"keys", "values", "freqs", "versions", "keys_filtered", "freqs_filtered", "versions_filtered",
     "partition_offset", "partition_filter_offset"});

/// Cuts `marker` and a number from the end of `text`, if it ends so.
std::optional<std::int64_t> cut_number(std::string_view& text, std::string_view marker) {
  auto [rest, digits] = split_trailing_number(text);
  const std::optional<std::uint64_t> number = parse_unsigned(digits);
  if (!number || digits.size() > 9 || !cut_suffix(rest, marker)) return std::nullopt;
  text = rest;
  return *number;
}

}  // namespace

std::string without_part_segments(std::string_view name) {
  std::vector<std::string> kept;
  for (const std::string_view segment : split(name, '/')) {
    const auto [stem, number] = split_trailing_number(segment);
    if (kept.empty() || stem != "part_" || number.empty()) kept.emplace_back(segment);
  }
  return joined(kept, "/");
}

std::vector<std::string> intervals_between(std::span<const float> boundaries) {
  std::vector<std::string> intervals{".."};
  for (const float boundary : boundaries) {
    intervals.back() += formatted("{}", boundary);
    intervals.push_back(formatted("{}..", boundary));
  }
  return intervals;
}

TablePart::TablePart(std::string_view name) : stem(name) {
  if (!cut_suffix(stem, variable_suffix)) cut_suffix(stem, ":0");
  is_keys = cut_suffix(stem, "-keys");
  keyed = is_keys || cut_suffix(stem, "-values");
  std::string_view rest = stem;
  const std::optional<std::int64_t> shards = keyed ? cut_number(rest, "of") : std::nullopt;
  const std::optional<std::int64_t> shard = shards ? cut_number(rest, "_mht_") : std::nullopt;
  if (shard && *shard > 0) {
    stem = rest;
    count = shards;
    number = *shard - 1;
  } else {
    number = cut_number(stem, "/part_").value_or(0);
  }
}

std::optional<TableColumn> TableColumn::parse(std::string_view name) {
  // The last letter rules out most names at once.
  if (!name.ends_with('s') && !name.ends_with('d') && !name.ends_with('t')) return std::nullopt;
  TableColumn parsed{.table = {}, .column = last_segment(name, '-')};
  if (parsed.column.size() == name.size() || !is_among(parsed.column, table_columns))
    return std::nullopt;
  const std::string_view stem = parent_of(name, '-');
  std::string_view rest = stem;
  std::optional<std::int64_t> number =
      cut_number(rest, "of") ? cut_number(rest, "_mht_") : std::nullopt;
  const bool is_tfra_part = number.has_value();
  if (!is_tfra_part) {
    rest = stem;
    number = cut_suffix(rest, "/.ATTRIBUTES/table") ? cut_number(rest, "/") : std::nullopt;
  }
  if (number && is_tfra_part) {
    parsed = {std::string(rest), *number - 1, parsed.column, true};
  } else if (number && last_segment(rest, '/').starts_with("tables_of_")) {
    parsed = {std::string(rest), *number, parsed.column, true};
  } else {
    parsed.table = without_part_segments(stem);
    if (const std::size_t mark = stem.rfind("/part_"); parsed.table != stem) {
      rest = stem.substr(0, stem.find('/', mark + 1));
      parsed.part = cut_number(rest, "/part_").value_or(0);
    }
  }
  return parsed;
}

FeatureColumn feature_column_of(std::string_view name) {
  FeatureColumn found;
  const std::vector<std::string_view> segments = split(name, '/');
  for (std::size_t i = 0; i + 2 < segments.size(); ++i) {
    const std::string_view scope = without_serial(segments[i]);
    if (scope == "input_layer" || scope == "input_from_feature_columns" ||
        scope == "dense_features")
      found = {{name.begin(), segments[i].end()}, segments[i + 1]};
  }
  return found;
}

}  // namespace tensorgraft
