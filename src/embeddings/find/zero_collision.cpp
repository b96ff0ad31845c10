#include "embeddings/find/zero_collision.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "tensor/kinds.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::string_view modules_mark = "_managed_collision_modules.";
/// The raw id of a slot that is free, or that is kept for all unknown ids.
constexpr std::int64_t no_raw_id = std::numeric_limits<std::int64_t>::max();

std::vector<std::int64_t> integers_of(const Entry& entry) {
  if (entry.tensor.dtype() != DType::int64 || entry.tensor.shape().size() != 1)
    throw data_loss("{} is no list of int64", in_quotes(entry.name));
  std::vector<std::int64_t> values(entry.tensor.elements());
  entry.tensor.read(std::as_writable_bytes(std::span(values)));
  return values;
}

/// The raw id of each of `count` rows.
std::vector<std::int64_t> raw_ids_by_row(const Entry& raw, const Entry& mapping,
                                         std::int64_t count) {
  const std::vector<std::int64_t> ids = integers_of(raw);
  const std::vector<std::int64_t> rows = integers_of(mapping);
  std::vector<std::int64_t> by_row(count, no_raw_id);
  for (std::size_t slot = 0; slot < ids.size(); ++slot) {
    if (ids[slot] == no_raw_id) continue;
    if (slot >= rows.size() || rows[slot] < 0 || rows[slot] >= count ||
        by_row[rows[slot]] != no_raw_id) {
      throw data_loss("{} does not give the id {} a row of its own among {}",
                      in_quotes(mapping.name), ids[slot], counted(count, "row"));
    }
    by_row[rows[slot]] = ids[slot];
  }
  return by_row;
}

std::size_t common_prefix_length(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

bool is_collision_state(std::string_view name) { return contains(name, modules_mark); }

CollisionModules::CollisionModules(const Checkpoint& checkpoint,
                                   std::span<const Variable> variables)
    : checkpoint_(checkpoint) {
  std::set<std::string_view> paths;
  for (const Entry& entry : checkpoint.all_entries()) {
    const std::string_view name = entry.name;
    if (const std::size_t mark = name.find(modules_mark); mark != std::string_view::npos)
      paths.insert(name.substr(0, name.find('.', mark + modules_mark.size())));
  }
  // A module has its table's name. Other collections may use that name too, but lie further away.
  for (const std::string_view path : paths) {
    const std::string ending = formatted(".{}.weight", last_segment(path, '.'));
    const Variable* nearest = nullptr;
    for (const Variable& variable : variables) {
      if (variable.stem.ends_with(ending) &&
          (nearest == nullptr ||
           common_prefix_length(variable.stem, path) > common_prefix_length(nearest->stem, path)))
        nearest = &variable;
    }
    if (nearest != nullptr) modules_.emplace(nearest, path);
  }
}

void CollisionModules::key_by_raw_ids(Table& table, const Variable& variable,
                                      std::vector<Concern>& concerns) const {
  const auto module = modules_.find(&variable);
  if (module == modules_.end() || !table.rows.has_values()) return;
  const Entry* raw = checkpoint_.find(child_of(module->second, "_mch_sorted_raw_ids", '.'));
  const Entry* mapping =
      checkpoint_.find(child_of(module->second, "_mch_remapped_ids_mapping", '.'));
  if (raw == nullptr || mapping == nullptr) {
    concerns.push_back(
        {.check = {"indices",
                   {table.name},
                   formatted(
                       "the model finds the row of an id through {}, whose mapping cannot be read",
                       in_quotes(module->second))},
         .when_accepted = "the readers map each id to its row themselves"});
    return;
  }
  // The rows keep their order, so that the table is read from front to back.
  const auto ids = std::make_shared<std::vector<std::int64_t>>(
      raw_ids_by_row(*raw, *mapping, table.rows.shape()[0]));
  std::vector<std::int64_t> used;
  for (std::int64_t row = 0; row < std::ssize(*ids); ++row) {
    if ((*ids)[row] != no_raw_id) used.push_back(row);
  }
  std::erase(*ids, no_raw_id);
  table.ids = Tensor::from_memory(DType::int64, {std::ssize(*ids)}, ids->data(), ids);
  table.rows =
      gather(table.rows, std::make_shared<const std::vector<std::int64_t>>(std::move(used)));
}

}  // namespace tensorgraft::embeddings
