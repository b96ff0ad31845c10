#include "graft/key_value.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/bytes.h"
#include "base/errors.h"
#include "base/names.h"
#include "checkpoint/naming.h"
#include "graft/globs.h"
#include "graft/selection.h"
#include "tensor/kinds.h"
#include "tensor/stream.h"

namespace tensorgraft {
namespace {

constexpr std::int64_t keys_in_a_batch = 8192;
/// DeepRec sorts the rows of a part into this many groups, by the remainder of their keys.
constexpr std::int64_t deeprec_groups = 1000;

/// Which part a key belongs in.
enum class KeyRule : std::uint8_t { mod, mod_of_low_bits, mod_of_group };

std::int64_t part_of_key(KeyRule rule, std::int64_t key, std::int64_t parts) {
  const auto remainder = [](std::int64_t a, std::int64_t b) {
    return a % b < 0 ? (a % b) + b : a % b;
  };
  if (rule == KeyRule::mod_of_low_bits) key &= 0x7fffffff;
  return remainder(rule == KeyRule::mod_of_group ? remainder(key, deeprec_groups) : key, parts);
}

struct KeyValueTable {
  using Columns = std::map<std::string_view, const Entry*>;

  /// By their number.
  std::map<std::int64_t, Columns> parts;
  bool is_tfra = false;

  /// Whether no part is missing, and all have the same columns.
  bool is_whole() const {
    const Columns& first = parts.begin()->second;
    return parts.begin()->first == 0 && parts.rbegin()->first + 1 == std::ssize(parts) &&
           first.contains("keys") && first.contains("values") &&
           std::ranges::all_of(parts, [&](const auto& part) {
             return std::ranges::equal(part.second, first, {}, &Columns::value_type::first,
                                       &Columns::value_type::first);
           });
  }
};

std::map<std::string, KeyValueTable> key_value_tables(const Checkpoint& checkpoint) {
  std::map<std::string, KeyValueTable> tables;
  if (std::ranges::none_of(checkpoint.entries(),
                           [](const Entry& entry) { return facts_of(entry).length_is_data; }))
    return tables;
  for (const Entry& entry : checkpoint.entries()) {
    const std::optional<TableColumn> name = TableColumn::parse(entry.name);
    if (!name || entry.tensor.shape().empty()) continue;
    tables[name->table].parts[name->part][name->column] = &entry;
    tables[name->table].is_tfra = name->is_tfra;
  }
  return tables;
}

bool are_readable_keys(const Tensor& keys) {
  return keys.has_values() && keys.shape().size() == 1 &&
         (keys.dtype() == DType::int64 || keys.dtype() == DType::int32);
}

std::vector<std::int64_t> keys_of_batch(const Tensor& keys, std::int64_t batch, Worker& worker) {
  const std::int64_t start = batch * keys_in_a_batch;
  std::vector<std::int64_t> values(std::min(keys_in_a_batch, keys.shape()[0] - start));
  auto* bytes = reinterpret_cast<std::byte*>(values.data());
  read_dense(keys.impl(), {{start}, {std::ssize(values)}}, bytes, worker);
  for (std::size_t i = keys.dtype() == DType::int32 ? values.size() : 0; i-- > 0;)
    values[i] = load<std::int32_t>(bytes + (i * sizeof(std::int32_t)));
  return values;
}

/// A column of keys, and the columns that have a row for each of those keys. DeepRec has a second
/// such set, for the keys that its filter has not admitted yet.
struct KeyedColumns {
  std::string_view keys;
  /// The column with the first row of each of DeepRec's groups.
  std::string_view offsets;
  bool is_filtered;

  bool has(std::string_view column) const {
    return !column.ends_with("offset") && column.ends_with("_filtered") == is_filtered;
  }
};
constexpr std::array<KeyedColumns, 2> keyed_columns{
    {{"keys", "partition_offset", false}, {"keys_filtered", "partition_filter_offset", true}}};

/// Spreads one table over another number of parts.
class Spreading {
 public:
  Spreading(const KeyValueTable& from, std::int64_t parts, const JobOptions& job)
      : from_(from), engine_(job, 0), pieces_(parts) {}

  /// The one rule that the source's keys agree with, or several that do and give the same parts.
  std::optional<KeyRule> find_rule(std::optional<std::string_view> stated) {
    std::vector<KeyRule> rules{KeyRule::mod_of_group, KeyRule::mod};
    if (from_.is_tfra) rules = {KeyRule::mod, KeyRule::mod_of_low_bits};
    std::array<bool, 2> holds{stated != "mod31" || !from_.is_tfra,
                              stated != "mod" || !from_.is_tfra};
    bool agree = true;
    for (const auto& [number, columns] : from_.parts) {
      const Tensor& keys = columns.at("keys")->tensor;
      if (!are_readable_keys(keys)) return std::nullopt;
      for_each_batch(keys, [&, number = number](std::span<const std::int64_t> batch) {
        for (const std::int64_t key : batch) {
          for (std::size_t i = 0; i < rules.size(); ++i)
            holds[i] &= part_of_key(rules[i], key, std::ssize(from_.parts)) == number;
          agree &= part_of_key(rules[0], key, parts()) == part_of_key(rules[1], key, parts());
        }
      });
    }
    if (holds[0] && holds[1] && !agree && from_.is_tfra) return std::nullopt;
    if (holds[0] || holds[1]) return rules[holds[0] ? 0 : 1];
    return parts() == 1 ? std::optional(KeyRule::mod) : std::nullopt;
  }

  /// Keeps the order of the source's rows.
  void spread_by_keys(const KeyedColumns& keyed, KeyRule rule) {
    for (const auto& [number, columns] : from_.parts) {
      const Tensor& keys = columns.at(keyed.keys)->tensor;
      if (!are_readable_keys(keys))
        throw data_loss("its keys are no list of integers").in_tensor(columns.at(keyed.keys)->name);
      std::vector<std::vector<std::int64_t>> kept_before(parts(), {0});
      for_each_batch(keys, [&](std::span<const std::int64_t> batch) {
        for (std::vector<std::int64_t>& counts : kept_before) counts.push_back(counts.back());
        for (const std::int64_t key : batch) ++kept_before[part_of_key(rule, key, parts())].back();
      });
      for (std::int64_t part = 0; part < parts(); ++part) {
        const auto rows_in = [keys, rule, part, count = parts()](std::int64_t batch,
                                                                 Worker& worker) {
          std::vector<std::int64_t> rows;
          for (std::int64_t row = batch * keys_in_a_batch;
               const std::int64_t key : keys_of_batch(keys, batch, worker)) {
            if (part_of_key(rule, key, count) == part) rows.push_back(row);
            ++row;
          }
          return rows;
        };
        const auto filter =
            std::make_shared<const RowFilter>(RowFilter{rows_in, std::move(kept_before[part])});
        add(keyed, columns, part,
            [&](const Tensor& column) { return filter_rows(column, filter); });
      }
    }
  }

  /// Moves DeepRec's groups whole, and gives each part their new starts.
  void spread_by_groups(const KeyedColumns& keyed) {
    std::vector<std::vector<std::int32_t>> old_starts;
    for (const auto& [number, columns] : from_.parts) {
      const Entry& offsets = *columns.at(keyed.offsets);
      std::vector<std::int32_t>& starts = old_starts.emplace_back(deeprec_groups + 1);
      const bool fits = offsets.tensor.dtype() == DType::int32 &&
                        offsets.tensor.shape() == Shape{std::ssize(starts)};
      if (fits) offsets.tensor.read(std::as_writable_bytes(std::span(starts)));
      if (!fits || starts[0] != 0 || !std::ranges::is_sorted(starts) ||
          starts.back() != columns.at(keyed.keys)->tensor.shape()[0])
        throw data_loss("these are not the starts of its table's groups of keys")
            .in_tensor(offsets.name);
    }
    for (std::int64_t part = 0; part < parts(); ++part) {
      const auto starts = std::make_shared<std::vector<std::int32_t>>(1);
      for (std::int64_t group = 0; group < deeprec_groups; ++group) {
        std::int64_t end = starts->back();
        for (const auto& [number, columns] : from_.parts) {
          const std::int64_t start = old_starts[number][group];
          const std::int64_t rows =
              group % parts() == part ? old_starts[number][group + 1] - start : 0;
          if (rows > 0 || group == 0)
            add(keyed, columns, part,
                [&](const Tensor& column) { return slice_along(column, 0, start, rows); });
          end += rows;
        }
        if (!std::in_range<std::int32_t>(end))
          throw limit_exceeded("a part would have more rows than DeepRec can count");
        starts->push_back(static_cast<std::int32_t>(end));
      }
      pieces_[part][keyed.offsets] = {
          Tensor::from_memory(DType::int32, {std::ssize(*starts)}, starts->data(), starts)};
    }
  }

  /// Empty for a column that the source lacks.
  std::optional<Tensor> column(std::int64_t part, std::string_view name) const {
    const auto found = pieces_[part].find(name);
    return found != pieces_[part].end() ? std::optional(concatenate(found->second, 0))
                                        : std::nullopt;
  }

 private:
  std::int64_t parts() const { return std::ssize(pieces_); }

  template <typename Visit>
  void for_each_batch(const Tensor& keys, const Visit& visit) {
    for (std::int64_t batch = 0; batch * keys_in_a_batch < keys.shape()[0]; ++batch) {
      visit(keys_of_batch(keys, batch, engine_.worker()));
      engine_.worker().advance(0);
    }
  }

  template <typename Rows>
  void add(const KeyedColumns& keyed, const KeyValueTable::Columns& columns, std::int64_t part,
           const Rows& rows_of) {
    for (const auto& [name, entry] : columns) {
      if (!keyed.has(name)) continue;
      // DeepRec leaves a column empty unless the feature that fills it is on.
      const std::int64_t length = entry->tensor.shape()[0];
      if (length != columns.at(keyed.keys)->tensor.shape()[0] && (length > 0 || name == "values"))
        throw data_loss("it has another length than its keys").in_tensor(entry->name);
      pieces_[part][name].push_back(length == 0 ? entry->tensor : rows_of(entry->tensor));
    }
  }

  const KeyValueTable& from_;
  Engine engine_;
  /// For each new part and each column: the pieces to join.
  std::vector<std::map<std::string_view, std::vector<Tensor>>> pieces_;
};

/// The entries that replace those of `from`. Empty when it cannot be spread.
std::vector<Entry> spread(const KeyValueTable& from, const KeyValueTable& to,
                          std::optional<std::string_view> stated, const JobOptions& job) {
  const KeyValueTable::Columns& first = from.parts.begin()->second;
  Spreading spreading(from, std::ssize(to.parts), job);
  std::optional<KeyRule> rule;
  for (const KeyedColumns& keyed : keyed_columns) {
    if (!first.contains(keyed.keys)) continue;
    if (first.contains(keyed.offsets) && first.at(keyed.offsets)->tensor.has_values()) {
      spreading.spread_by_groups(keyed);
      continue;
    }
    if (!rule) rule = spreading.find_rule(stated);
    if (!rule) return {};
    spreading.spread_by_keys(keyed, *rule);
  }
  std::vector<Entry> entries;
  for (const auto& [part, columns] : to.parts) {
    for (const auto& [name, target] : columns) {
      const std::optional<Tensor> tensor = spreading.column(part, name);
      if (!tensor) continue;
      Entry& entry = entries.emplace_back(*target);
      entry.tensor = *tensor;
      entry.origin = first.at(name)->origin;
      entry.tie = 0;
    }
  }
  return entries;
}

}  // namespace

const Entry* values_of_table(const Checkpoint& checkpoint, const Entry& column) {
  return checkpoint.find(std::string(parent_of(column.name, '-')) + "-values");
}

bool takes_any_length(const Checkpoint& target, const Entry& entry) {
  if (!facts_of(entry).length_is_data || entry.tensor.shape().empty()) return false;
  const Entry* values = values_of_table(target, entry);
  return values == nullptr || is_floating(values->tensor.dtype()) ||
         values->tensor.shape().size() != 1 || values->tensor.elements() == 0;
}

Checkpoint with_tables_spread(const Checkpoint& source, const Checkpoint& target,
                              const GraftOptions& options) {
  const ValuesByGlob strategies(options.partition_strategy, target, "--partition-strategy");
  const std::map<std::string, KeyValueTable> sources = key_value_tables(source);
  std::set<const Entry*> replaced;
  std::vector<Entry> added;
  for (const auto& [name, to] : key_value_tables(target)) {
    const auto from = sources.find(name);
    if (from == sources.end() || from->second.parts.size() == to.parts.size() ||
        !from->second.is_whole() || !to.is_whole())
      continue;
    const Entry& keys = *to.parts.begin()->second.at("keys");
    if (selecting(options.exclude, target, keys) != nullptr) continue;
    const std::vector<Entry> entries =
        spread(from->second, to, strategies.value_for(keys), options.job);
    if (entries.empty()) continue;
    added.insert(added.end(), entries.begin(), entries.end());
    for (const auto& [part, columns] : from->second.parts) {
      for (const auto& [column, entry] : columns) replaced.insert(entry);
    }
  }
  if (added.empty()) return source;
  for (const Entry& entry : source.all_entries()) {
    if (!replaced.contains(&entry)) added.push_back(entry);
  }
  return Checkpoint(std::move(added), source.traits());
}

void doubt_unspread_tables(Plan& plan) {
  const std::map<std::string, KeyValueTable> sources = key_value_tables(plan.source);
  if (sources.empty()) return;
  Decisions unspread;
  for (const auto& [name, to] : key_value_tables(plan.target)) {
    Decisions own;
    bool differs = false;
    for (const auto& [part, columns] : to.parts) {
      for (const auto& [column, entry] : columns) {
        const Decision& decision = *own.emplace_back(&plan.decision_on(*entry));
        const auto paired =
            decision.source != nullptr ? TableColumn::parse(decision.source->name) : std::nullopt;
        const auto from = sources.find(paired ? paired->table : name);
        differs |= decision.cause != Cause::requested && entry->role == Role::weight &&
                   from != sources.end() && from->second.parts.size() != to.parts.size();
      }
    }
    if (differs) unspread.insert(unspread.end(), own.begin(), own.end());
  }
  if (unspread.empty()) return;
  const auto stating = [&](const char* rule) {
    return flags_for("--partition-strategy", unspread, plan, rule);
  };
  plan.doubts.push_back(
      {"partitions",
       unspread,
       "these tables have another number of parts than their sources, and are not spread again: "
       "their keys do not show the rule, a part is missing, or a map pairs them instead of a "
       "rename",
       {{stating("=mod"), "a key's part is its remainder, as in TFRA's CPU build"},
        {stating("=mod31"),
         "it is the remainder of the key's low 31 bits, as in TFRA's CUDA build"}},
       "the new model puts each key in its part when it loads them"});
}

}  // namespace tensorgraft
