#include "graft/indices/feature_list.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"

namespace tensorgraft {
namespace {

constexpr std::uint64_t widest_feature = std::uint64_t{1} << 40;

/// `age` for `input_layer/age_embedding/embedding_weights` and for `tables.age.weight`.
std::string short_name(const Entry& entry, const Layers& layers) {
  std::string_view name = feature_column_of(entry.name).name;
  if (name.empty()) {
    std::string_view path = layers.path_of(entry);
    if (path.ends_with("/embedding")) path = parent_of(path, '/');
    name = leaf_of(path);
  }
  for (const std::string_view ending : {"_embeddings", "_embedding", "_emb", "_table"}) {
    if (name.ends_with(ending) && name != ending)
      return std::string(name.substr(0, name.size() - ending.size()));
  }
  return std::string(name);
}

std::int64_t width_by_name(const std::string& name, std::span<const FeatureTable> tables,
                           std::string_view side) {
  std::vector<const FeatureTable*> named;
  std::vector<const FeatureTable*> containing;
  for (const FeatureTable& table : tables) {
    if (table.name == name) named.push_back(&table);
    if (contains(shown_name(*table.entry), name)) containing.push_back(&table);
  }
  const std::vector<const FeatureTable*>& found = named.empty() ? containing : named;
  if (found.size() == 1) return found[0]->width();
  throw invalid_argument(
      "--features: {} picks {} of the {}. Give its width, as in {}", in_quotes(name),
      found.empty() ? "no table" : counted(found.size(), "table"), side, printable(name + "=8"));
}

std::string list_of(std::span<const Block> blocks) {
  std::vector<std::string> items;
  for (const Block& block : blocks) {
    std::string name = block.name;
    std::ranges::replace(name, ',', '_');
    items.push_back(formatted("{}={}", name, block.width));
  }
  return joined(items, ",");
}

}  // namespace

std::vector<FeatureTable> feature_tables_of(const Checkpoint& checkpoint, const Layers& layers) {
  std::vector<FeatureTable> tables;
  std::map<std::string, int> uses;
  for (const Entry& entry : checkpoint.entries()) {
    const std::optional<TableColumn> column = TableColumn::parse(entry.name);
    if (!layers.is_table(entry) || repeats_a_tie(checkpoint, entry) || (column && column->part > 0))
      continue;
    if (layers.has_attention() && layers.is(entry, matching::is::position | matching::is::segment))
      continue;
    ++uses[tables.emplace_back(FeatureTable{&entry, short_name(entry, layers)}).name];
  }
  for (FeatureTable& table : tables) {
    if (uses[table.name] > 1) table.name = variable_path(table.entry->name);
  }
  const auto place = [](const FeatureTable& table) { return place_of(*table.entry); };
  if (!tables.empty() && !facts_of(*tables[0].entry).label.empty())
    std::ranges::stable_sort(tables, natural_less, place);
  return tables;
}

std::vector<Block> parse_features(std::string_view list, std::span<const FeatureTable> tables,
                                  std::string_view side) {
  std::vector<Block> blocks;
  for (const std::string_view item : split(list, ',')) {
    const bool has_width = contains(item, "=");
    const std::string name(trimmed(has_width ? parent_of(item, '=') : item));
    const std::uint64_t width = parse_unsigned(trimmed(last_segment(item, '='))).value_or(0);
    if (name.empty() || (has_width && (width == 0 || width > widest_feature)))
      throw invalid_argument("--features takes lists such as age=4,city=6, not {}",
                             in_quotes(list));
    blocks.push_back(
        {name, name,
         has_width ? static_cast<std::int64_t>(width) : width_by_name(name, tables, side)});
  }
  return blocks;
}

Flags feature_flags_for(const Decisions& decisions, const Plan& plan, std::span<const Block> from,
                        std::span<const Block> to) {
  return flags_for("--features", decisions, plan, "", std::array{list_of(from), list_of(to)});
}

}  // namespace tensorgraft
