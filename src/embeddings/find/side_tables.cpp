#include "embeddings/find/side_tables.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/attachments.h"
#include "checkpoint/describe.h"
#include "checkpoint/naming.h"

namespace tensorgraft::embeddings {
namespace {

/// `a/b` for `embed-a__b:0`.
std::string easyrec_variable_of(std::string_view name) {
  return replaced(without_output_number(name.substr(name.find('-') + 1)), "__", "/");
}

}  // namespace

SideTables::SideTables(const Checkpoint& checkpoint) {
  add_tfra(checkpoint);
  for (const Attachment& file : attachments_of(checkpoint)) {
    if (file.kind != Attachment::Kind::unread_rows) continue;
    if (!file.name.ends_with("-embedding") || !add_easyrec(std::get<Path>(file.content)))
      unread_folders_.push_back(file.name);
  }
}

void SideTables::add_tfra(const Checkpoint& checkpoint) {
  std::optional<Path> folder;
  std::map<std::string_view, std::vector<std::string>> files;
  for (const Attachment& file : attachments_of(checkpoint)) {
    if (file.kind != Attachment::Kind::rows) continue;
    folder = std::get<Path>(file.content).parent();
    if (file.name.ends_with("-keys") || file.name.ends_with("-values"))
      files[side_table_of(file.name)].push_back(file.name);
  }
  if (!folder) return;
  // The folder may also have the files of other models, so the checkpoint's marks decide.
  std::vector<std::string> names;
  for (const Entry& entry : checkpoint.entries()) {
    if (!entry.name.ends_with(side_table_mark)) continue;
    for (const char* column : {"keys", "values"})
      names.push_back(child_of(parent_of(entry.name, '-'), column, '-'));
  }
  for (Variable& variable : catalog_of(names)) {
    std::string name = tfra_name(variable);
    std::ranges::replace(name, '/', '_');
    add(std::move(variable), {SideTable::Layout::tfra, *folder, name, files[name]});
  }
}

bool SideTables::add_easyrec(const Path& folder) {
  using Layout = SideTable::Layout;
  std::map<std::string, SideTable> by_variable;
  std::int64_t ranks = 0;
  for (const std::string& file : folder.list()) {
    constexpr std::string_view part_mark = "-part-";
    const std::string_view extension = last_segment(file, '.');
    const auto [start, digits] = split_trailing_number(parent_of(file, '.'));
    const std::optional<std::uint64_t> rank = parse_unsigned(digits);
    if (!start.starts_with("embed-") || !start.ends_with(part_mark) || !rank ||
        *rank > std::numeric_limits<std::int32_t>::max() ||
        (extension != "bin" && extension != "key" && extension != "val"))
      continue;
    const std::string name(start.substr(0, start.size() - part_mark.size()));
    const Layout layout = extension == "bin" ? Layout::easyrec_dense : Layout::easyrec_keyed;
    by_variable.try_emplace(easyrec_variable_of(name), SideTable{layout, folder, name});
    ranks = std::max(ranks, static_cast<std::int64_t>(*rank) + 1);
  }
  std::vector<std::string> names;
  for (auto& [name, table] : by_variable) {
    table.ranks = ranks;
    names.push_back(name);
  }
  for (Variable& variable : catalog_of(names)) {
    if (variable.first_values() == nullptr) continue;
    const SideTable& table = by_variable.at(variable.first_values()->name);
    add(std::move(variable), table);
  }
  return !names.empty();
}

std::vector<Variable> SideTables::catalog_of(const std::vector<std::string>& names) {
  std::vector<Entry> entries;
  // TFRA's timestamps and frequencies are known by their names only if they are integers.
  for (const std::string& name : names)
    entries.push_back(
        {name, Tensor::spec(DType::int32, name.ends_with("-keys") ? Shape{1} : Shape{1, 1})});
  describe(entries);
  return catalog(placeholders_.emplace_back(std::move(entries)));
}

void SideTables::add(Variable variable, SideTable table) {
  if (variable.kind == Variable::Kind::matrix) variable.kind = Variable::Kind::table;
  variable.side = &tables_.emplace_back(std::move(table));
  variables_.push_back(std::move(variable));
}

bool is_side_table_note(std::string_view name) {
  return name.ends_with(side_table_mark) || name.ends_with("-prev_global_shard_num");
}

}  // namespace tensorgraft::embeddings
