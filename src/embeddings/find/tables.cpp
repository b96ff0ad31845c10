#include "embeddings/find/tables.h"

#include <algorithm>
#include <set>

#include "audit/rules.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/attachments.h"
#include "checkpoint/describe.h"
#include "checkpoint/facts.h"
#include "checkpoint/lookup.h"
#include "embeddings/manifest.h"
#include "embeddings/find/strategy.h"
#include "io/path.h"
#include "tensor/kinds.h"

namespace tensorgraft::embeddings {
namespace {

void require_all_parts(const Variable& variable) {
  if (variable.rival != nullptr) {
    throw data_loss("{} and another tensor both claim to be the same part of it",
                    in_quotes(variable.rival->name));
  }
  for (std::int64_t number = 0; number < variable.expected_parts; ++number) {
    const auto found = variable.parts.find(number);
    const Variable::Shard part = found == variable.parts.end() ? Variable::Shard{} : found->second;
    if (part.values != nullptr && (part.keys != nullptr || !variable.keyed)) continue;
    const std::string_view suffix = part.keys == nullptr ? "-keys" : "-values";
    throw data_loss("a part is missing: there is no tensor {}",
                    in_quotes(variable.part_name(number).append(variable.keyed ? suffix : "")));
  }
}

/// DeepRec keeps the rows of its SSD tier in files beside the checkpoint.
void refuse_ssd_tier(const Checkpoint& checkpoint, const Variable& variable) {
  for (const auto& [number, part] : variable.parts) {
    std::string name(parent_of(part.keys->name, '-'));
    std::ranges::replace(name, '/', '_');
    const Traits& traits = checkpoint.traits();
    const std::string text = formatted("{}-{}-emb_files", traits.path, name);
    const Path rows = traits.archive ? traits.archive->with_text(text) : Path(text);
    if (rows.exists()) {
      throw unimplemented("some of its rows are in {}, which cannot be read",
                          in_quotes(rows.text()));
    }
  }
}

Tensor ids_of(const Variable::Shard& part) {
  const Tensor& keys = part.keys->tensor;
  if (keys.shape() != Shape{part.values->tensor.shape()[0]}) {
    throw data_loss("{} has shape {}, but its values have {}", in_quotes(part.keys->name),
                    to_string(keys.shape()), to_string(part.values->tensor.shape()));
  }
  if (keys.dtype() == DType::int64) return keys;
  if (keys.dtype() != DType::int32) {
    throw unimplemented("its keys are {}, and ids must be int32 or int64", name_of(keys.dtype()));
  }
  return map_cells(keys, DType::int64,
                   [](const std::byte* in, std::byte* out, std::size_t count, Worker&) {
                     for (std::size_t i = 0; i < count; ++i) {
                       store<std::int64_t>(out + (8 * i), load<std::int32_t>(in + (4 * i)));
                     }
                   });
}

/// Appends the number of rows in each partition. Partitions of the same rows count once.
void append_part_rows(const Entry& entry, std::vector<std::int64_t>& part_rows) {
  std::set<std::pair<std::int64_t, std::int64_t>> ranges;
  for (const Partition& slice : entry.partitions) {
    ranges.emplace(slice.box.start[0], slice.box.size[0]);
  }
  if (ranges.empty()) part_rows.push_back(entry.tensor.shape()[0]);
  for (const auto& [start, rows] : ranges) part_rows.push_back(rows);
}

Table join_parts(const Variable& variable, std::optional<Strategy> stated) {
  std::vector<Tensor> rows;
  std::vector<Tensor> ids;
  std::vector<std::int64_t> part_rows;
  for (const auto& [number, part] : variable.parts) {
    const Tensor& values = rows.emplace_back(part.values->tensor);
    if (!can_be_table(values) || values.dtype() != rows[0].dtype() ||
        values.shape()[1] != rows[0].shape()[1]) {
      throw data_loss("{} is {} {}, but its parts must be matrices of one dtype and width",
                      in_quotes(part.values->name), name_of(values.dtype()),
                      to_string(values.shape()));
    }
    append_part_rows(*part.values, part_rows);
    if (variable.keyed) ids.push_back(ids_of(part));
  }
  Table table{.name = variable.name,
              .rows = concatenate(rows, 0),
              .parts = std::ssize(part_rows),
              .is_piece = facts_of(*variable.first_values()).is_piece};
  if (variable.keyed) {
    table.ids = concatenate(ids, 0);
  } else {
    order_by_id(table, variable, part_rows, stated);
  }
  return table;
}

/// TFRA's file-system saver and EasyRec's embedding-parallel mode keep tables out of the
/// checkpoint.
void add_side_table_concern(const Checkpoint& checkpoint, std::vector<Concern>& concerns) {
  std::vector<std::string> files;
  for (const Attachment& file : attachments_of(checkpoint)) {
    if (file.kind == Attachment::Kind::rows || file.kind == Attachment::Kind::unread_rows)
      files.push_back(file.name);
  }
  if (files.empty()) return;
  concerns.push_back(
      {.check = {"rows",
                 {},
                 "the export would lack the tables that lie beside the checkpoint, in " +
                     some_of(files)},
       .when_accepted = "those tables are served from elsewhere"});
}

/// What the edits did to an optimizer, or to tensors that no table needs, does not stop an export.
void add_concerns_of_edits(const Checkpoint& checkpoint, const std::set<std::string_view>& exported,
                           std::vector<Concern>& concerns) {
  const auto is_unrelated = [&](const std::string& name) {
    const Entry* entry = checkpoint.find(name);
    return entry != nullptr && !exported.contains(name) && !exported.contains(entry->variable);
  };
  for (Concern concern : checkpoint.traits().concerns) {
    std::vector<std::string>& tensors = concern.check.tensors;
    const bool is_settled = std::erase_if(tensors, is_unrelated) > 0 && tensors.empty();
    if (!is_settled && concern.check.kind != "optimizer") concerns.push_back(std::move(concern));
  }
}

/// A table's stored rows are not its values without its scales, adapters and factors.
void add_companion_concern(const Checkpoint& checkpoint, const std::set<std::string_view>& exported,
                           std::vector<Concern>& concerns) {
  std::vector<std::string> left_behind;
  for (const Entry& entry : checkpoint.entries()) {
    if (gives_value(entry) && exported.contains(entry.variable) && !exported.contains(entry.name))
      left_behind.push_back(entry.name);
  }
  if (left_behind.empty()) return;
  concerns.push_back(
      {.check = {"companion", std::move(left_behind),
                 "the export would lack these scales, adapters or factors of its tables"},
       .when_accepted = "the readers apply them, or want the stored rows alone"});
}

Error no_match(const Checkpoint& checkpoint, std::span<const Variable> variables,
               const std::string& glob) {
  Error error = not_found("--table {} matches no table", shell_word(glob));
  for (const Entry& entry : checkpoint.all_entries()) {
    if (!glob_matches(glob, entry)) continue;
    return error.with_hint(formatted(
        "{} is {}", in_quotes(entry.name),
        can_be_table(entry.tensor) ? "taken for optimizer state" : "no matrix of plain numbers"));
  }
  Nearest nearest(glob);
  for (const Variable& variable : variables) nearest.consider(variable.name);
  return error.with_hint(nearest.names().empty() ? hint_for_name(checkpoint, glob)
                                                 : nearest.hint());
}

}  // namespace

Table join(const Checkpoint& checkpoint, const Variable& variable, std::optional<Strategy> stated) {
  try {
    require_all_parts(variable);
    if (variable.keyed) refuse_ssd_tier(checkpoint, variable);
    return join_parts(variable, stated);
  } catch (const Error& error) {
    throw Error(error.kind(), formatted("table {}: {}", in_quotes(variable.name), error.cause()))
        .in_file(checkpoint.traits().path);
  }
}

std::vector<Table> find_tables(const Checkpoint& checkpoint, const std::vector<std::string>& globs,
                               const std::vector<std::string>& strategies) {
  const Checkpoint described = fully_described(checkpoint);
  const std::vector<Variable> variables = catalog(described);
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(variables, [&](const Variable& one) {
          return one.is_named_by(glob) || one.is_labelled_by(glob);
        })) {
      throw no_match(described, variables, glob);
    }
  }
  const StatedStrategies stated(strategies, variables);
  StrategyDoubts doubts(described);
  const auto concerns = std::make_shared<std::vector<Concern>>();
  std::vector<Table> tables;
  std::set<std::string_view> exported;
  for (const Variable& variable : variables) {
    const auto names = [&](const std::string& glob) { return variable.is_named_by(glob); };
    const auto labels = [&](const std::string& glob) { return variable.is_labelled_by(glob); };
    const bool is_named =
        globs.empty() ? variable.kind == Variable::Kind::table : std::ranges::any_of(globs, names);
    if (!is_named && std::ranges::none_of(globs, labels)) continue;
    Table table = join(described, variable, stated.strategy_for(variable));
    if (!is_named) {
      table.name = variable.label();
      if (std::ranges::count(tables, table.name, &Table::name) > 0)
        throw invalid_argument("two tables have the label {}. Select them by name",
                               in_quotes(table.name));
    }
    table.concerns = concerns;
    doubts.consider(table, variable);
    tables.push_back(std::move(table));
    for (const auto& [number, part] : variable.parts) exported.insert(part.values->name);
  }
  add_concerns_of_edits(described, exported, *concerns);
  doubts.add_to(*concerns);
  add_companion_concern(described, exported, *concerns);
  if (globs.empty()) add_side_table_concern(described, *concerns);
  return tables;
}

std::vector<Table> find_tables(const Checkpoint& checkpoint, const std::vector<std::string>& globs,
                               Strategy strategy) {
  return find_tables(checkpoint, globs, std::vector{std::string(name_of(strategy))});
}

ExportSource find_source(const Checkpoint& checkpoint, const Selection& selection) {
  return {find_tables(checkpoint, selection.tables, selection.strategies)};
}

Error no_tables(const Checkpoint& checkpoint) {
  std::vector<std::string> likely;
  std::vector<std::string> others;
  for (const Variable& variable : catalog(checkpoint)) {
    if (variable.kind != Variable::Kind::matrix) continue;
    (contains(lowercase(variable.name), "emb") ? likely : others).push_back(variable.name);
  }
  const std::vector<std::string>& examples = likely.empty() ? others : likely;
  return not_found("found no embedding table")
      .with_hint(examples.empty() ? ""
                                  : "--table GLOB takes any matrix, such as " + some_of(examples))
      .in_file(checkpoint.traits().path);
}

}  // namespace tensorgraft::embeddings
