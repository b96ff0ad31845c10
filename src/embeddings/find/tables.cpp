#include "embeddings/find/tables.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/facts.h"
#include "checkpoint/lookup.h"
#include "embeddings/find/join.h"
#include "embeddings/find/layer_tables.h"
#include "embeddings/find/origin.h"
#include "embeddings/find/side_rows.h"
#include "embeddings/find/strategy.h"
#include "embeddings/manifest.h"
#include "tensor/expression/expression.h"
#include "tensor/impl.h"

namespace tensorgraft::embeddings {
namespace {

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

/// Its label, unless another variable has that too.
std::string_view label_or_name(const Variable& variable, std::span<const Variable> variables) {
  const std::string_view label = variable.label();
  const auto has_it = [&](const Variable& other) {
    return &other != &variable && (other.label() == label || other.name == label);
  };
  return label.empty() || std::ranges::any_of(variables, has_it) ? variable.name : label;
}

}  // namespace

TableFinder::TableFinder(const Checkpoint& checkpoint, Selection selection)
    : checkpoint_(fully_described(checkpoint)),
      selection_(std::move(selection)),
      side_tables_(checkpoint_),
      variables_(all_variables()),
      strategies_(selection_.strategies, variables_, "--partition-strategy"),
      vocabularies_(selection_, variables_),
      collision_modules_(checkpoint_, variables_),
      dense_(checkpoint_, variables_) {
  for (const std::string& item : selection_.strategies) parse_strategy(last_segment(item, '='));
  check_formats(selection_.side_tables, variables_);
}

std::vector<Variable> TableFinder::all_variables() {
  std::vector<Variable> variables = catalog(checkpoint_);
  std::ranges::copy(side_tables_.variables(), std::back_inserter(variables));
  std::ranges::stable_sort(variables, {}, &Variable::name);
  quantized_ = mark_layer_tables(checkpoint_, variables);
  return variables;
}

std::optional<std::string> TableFinder::selected_name(const Variable& variable) const {
  const std::vector<std::string>& globs = selection_.tables;
  if (globs.empty()) {
    if (variable.kind == Variable::Kind::layer)
      return std::string(label_or_name(variable, variables_));
    return variable.kind == Variable::Kind::table ? std::optional(variable.name) : std::nullopt;
  }
  const auto names = [&](const std::string& glob) { return variable.is_named_by(glob); };
  const auto labels = [&](const std::string& glob) { return variable.is_labelled_by(glob); };
  if (std::ranges::any_of(globs, names)) return variable.name;
  if (std::ranges::any_of(globs, labels)) return std::string(variable.label());
  return std::nullopt;
}

std::optional<Table> TableFinder::table_of(const Variable& variable, const std::string& name,
                                           std::optional<Strategy> exported,
                                           std::vector<Concern>& concerns) const {
  const std::optional<std::string> stated = strategies_.value_for(variable);
  if (stated && !exported) exported = parse_strategy(*stated);
  try {
    std::optional<Table> table = variable.side != nullptr
                                     ? open_side_table(variable, selection_.side_tables, concerns)
                                     : join(checkpoint_, variable, exported);
    if (!table) return table;
    table->name = name;
    if (variable.side != nullptr && selection_.cast_side_tables && is_floating(table->rows.dtype()))
      table->rows = evaluate(table->rows, *selection_.cast_side_tables);
    collision_modules_.key_by_raw_ids(*table, variable, concerns);
    table->vocabulary = vocabularies_.vocabulary_of(*table, variable, concerns);
    return table;
  } catch (const Error& error) {
    throw Error(error.kind(), formatted("table {}: {}", in_quotes(name), error.cause()))
        .in_file(error.file().empty() ? checkpoint_.traits().path : error.file());
  }
}

void TableFinder::add_concerns_of_search(std::vector<Concern>& concerns) const {
  std::vector<std::string> integers;
  std::vector<std::string> possible;
  std::vector<std::string> flags;
  for (const Variable& variable : variables_) {
    const bool is_possible = variable.kind == Variable::Kind::possible_layer;
    const std::string name = is_possible ? std::string(label_or_name(variable, variables_))
                                         : selected_name(variable).value_or("");
    if (!name.empty()) flags.push_back("--table " + shell_word(escape_glob(name)));
    if (is_possible) possible.push_back(name);
    if (variable.kind == Variable::Kind::layer &&
        !is_floating(variable.first_values()->tensor.dtype()))
      integers.push_back(name);
  }
  if (!side_tables_.unread_folders().empty()) {
    concerns.push_back(
        {.check = {"rows",
                   {},
                   "the export would lack the tables that lie beside the checkpoint, in " +
                       some_of(side_tables_.unread_folders())},
         .when_accepted = "those tables are served from elsewhere"});
  }
  if (!quantized_.empty()) {
    concerns.push_back(
        {{"rows", quantized_, "the export would lack these tables, which are quantized"},
         {dequantize_option()},
         "they are served from elsewhere"});
  }
  if (!possible.empty()) {
    concerns.push_back(
        {{"rows", std::move(possible),
          "the export would lack these matrices, and the file does not say whether they are "
          "tables"},
         {{std::move(flags), "they are looked up by id, as an Embedding's weight is"}},
         "they are no tables"});
  }
  if (!integers.empty()) {
    concerns.push_back({.check = {"companion", std::move(integers),
                                  "these tables hold quantized integers, which are not the values "
                                  "that the model looks up"},
                        .when_accepted = "the readers decode the rows"});
  }
}

void TableFinder::require_globs_match() const {
  const auto selects_any = [&](std::string_view glob) {
    return std::ranges::any_of(variables_,
                               [&](const Variable& one) { return one.is_matched_by(glob); });
  };
  const auto selects_exported = [&](std::string_view glob) {
    return std::ranges::any_of(variables_, [&](const Variable& one) {
      return one.is_matched_by(glob) && selected_name(one);
    });
  };
  for (const std::string& glob : selection_.tables) {
    if (const auto part = unmatched_part(glob, selects_any))
      throw no_match(checkpoint_, variables_, *part);
  }
  for (const VocabularySource& vocabulary : selection_.vocabularies) {
    if (const auto part = unmatched_part(vocabulary.glob, selects_exported))
      throw not_found("--vocab {} matches no table of this export", shell_word(*part));
  }
}

ExportSource TableFinder::source() const {
  require_globs_match();
  const auto concerns = std::make_shared<std::vector<Concern>>();
  ExportSource source{.tables = {},
                      .path = absolute_path_of(checkpoint_),
                      .step = training_step_of(checkpoint_),
                      .concerns = concerns};
  StrategyDoubts doubts(checkpoint_);
  EntryNames exported;
  for (const Variable& variable : variables_) {
    const std::optional<std::string> name = selected_name(variable);
    if (!name) continue;
    std::optional<Table> table = table_of(variable, *name, std::nullopt, *concerns);
    if (!table) continue;
    if (*name != variable.name && std::ranges::count(source.tables, *name, &Table::name) > 0)
      throw invalid_argument("two tables have the label {}. Select them by name", in_quotes(*name));
    table->concerns = concerns;
    doubts.consider(*table, variable);
    source.tables.push_back(std::move(*table));
    for (const auto& [number, part] : variable.parts) exported.insert(part.values->name);
  }
  std::ranges::stable_sort(source.tables, {}, &Table::name);
  source.dense = dense_.select(selection_.dense, exported, *concerns);
  add_concerns_of_edits(checkpoint_, exported, *concerns);
  doubts.add_to(*concerns);
  add_companion_concern(checkpoint_, exported, *concerns);
  if (selection_.tables.empty()) add_concerns_of_search(*concerns);
  return source;
}

std::optional<Table> TableFinder::find_table(const std::string& name,
                                             std::optional<Strategy> exported) const {
  auto found = std::ranges::lower_bound(variables_, name, {}, &Variable::name);
  if (found == variables_.end() || found->name != name)
    found = std::ranges::find(variables_, name, &Variable::label);
  if (found == variables_.end()) return std::nullopt;
  std::vector<Concern> concerns;
  std::optional<Table> table = table_of(*found, name, exported, concerns);
  if (!table) {
    throw invalid_argument("the files of table {} do not record its format. Add the export's {}",
                           in_quotes(name), concerns.back().options.back().flags[0]);
  }
  return table;
}

std::optional<Tensor> TableFinder::find_dense(const std::string& name) const {
  const Entry* entry = dense_.find(name);
  return entry != nullptr ? std::optional(entry->tensor) : std::nullopt;
}

Error TableFinder::no_tables() const {
  std::string hint;
  if (!side_tables_.variables().empty()) {
    hint =
        "Its tables lie in side files, and --side-table GLOB FORMAT gives what those do not record";
  } else if (!side_tables_.unread_folders().empty()) {
    hint = "Their files should lie beside it, in " + some_of(side_tables_.unread_folders());
  } else if (!quantized_.empty()) {
    hint =
        formatted("Add {} for the quantized {}", dequantize_option().flags[0], some_of(quantized_));
  } else {
    std::vector<std::string> likely;
    std::vector<std::string> others;
    for (const Variable& variable : variables_) {
      if (variable.kind == Variable::Kind::training_state) continue;
      const bool is_likely = variable.kind == Variable::Kind::possible_layer ||
                             contains(lowercase(variable.name), "emb");
      (is_likely ? likely : others).push_back(variable.name);
    }
    if (likely.empty()) likely = std::move(others);
    if (!likely.empty()) hint = "--table GLOB takes any matrix, such as " + some_of(likely);
  }
  return not_found("found no embedding table").with_hint(hint).in_file(checkpoint_.traits().path);
}

ExportSource find_source(const Checkpoint& checkpoint, const Selection& selection) {
  return TableFinder(checkpoint, selection).source();
}

std::vector<Table> find_tables(const Checkpoint& checkpoint, const std::vector<std::string>& globs,
                               const std::vector<std::string>& strategies) {
  return find_source(checkpoint, {.tables = globs, .strategies = strategies}).tables;
}

std::vector<Table> find_tables(const Checkpoint& checkpoint, const std::vector<std::string>& globs,
                               Strategy strategy) {
  return find_tables(checkpoint, globs, std::vector{std::string(name_of(strategy))});
}

}  // namespace tensorgraft::embeddings
