#include "embeddings/export.h"

#include <algorithm>
#include <set>

#include "audit/rules.h"
#include "base/errors.h"
#include "base/text.h"
#include "base/units.h"
#include "codec/text_file.h"
#include "embeddings/find/tables.h"
#include "embeddings/folder.h"
#include "embeddings/manifest.h"
#include "embeddings/publish/cluster_work.h"
#include "embeddings/publish/publish.h"
#include "embeddings/survey.h"
#include "formats/hub_cache.h"
#include "io/output.h"
#include "redis/url.h"

namespace tensorgraft::embeddings {
namespace {

/// Every command that lists the versions reads their metadata.
constexpr std::size_t most_metadata_bytes = 64 << 10;

Provenance provenance_of(const ExportSource& source, const ExportOptions& options) {
  std::size_t bytes = 0;
  for (const auto& [key, value] : options.metadata) {
    if (key.empty() || !is_utf8(key) || !is_utf8(value))
      throw invalid_argument("metadata needs a name and is UTF-8, unlike {}", in_quotes(key));
    bytes += key.size() + value.size();
  }
  if (bytes > most_metadata_bytes) {
    throw limit_exceeded("the metadata has {}, and may have {}", human_bytes(bytes),
                         human_bytes(most_metadata_bytes));
  }
  return {printable(source.path), options.step ? options.step : source.step, options.metadata};
}

/// EasyRec's embed_name_to_ids.txt. It is staged first, so that a bad path stops the export, and
/// appears last, so that it never describes one that failed.
class IdsFile {
 public:
  IdsFile(const Path& path, std::span<const SourceTable> tables, const ExportOptions& options)
      : output_(Output::begin(path.parent(), path.name(), {options.sync})) {
    std::string text;
    for (std::size_t id = 0; id < tables.size() && tables[id].role == TableRole::table; ++id) {
      text += formatted("{}\t{}\n", tables[id].name, id);
    }
    if (path.means_directory()) {
      throw invalid_argument("--ids-file takes a file, not a directory").in_file(path.text());
    }
    if (path.exists() && !options.force && read_text(*path.open()) != text) {
      throw already_exists("it exists already, with other ids. Add --force to replace it")
          .in_file(path.text());
    }
    output_->write(path.name(), text, Stage::data, options.sync);
  }

  void commit() { output_->commit({}); }

 private:
  std::unique_ptr<Output> output_;
};

ExportResult run_export(std::span<const SourceTable> tables, const Provenance& provenance,
                        const std::string& destination, const ExportOptions& options,
                        const Cluster* cluster) {
  if (!redis::looks_like_server(destination)) hub_cache::require_outside(Path(destination));
  std::optional<IdsFile> ids_file;
  if (!options.ids_file.empty() && !options.dry_run)
    ids_file.emplace(Path(options.ids_file), tables, options);
  ExportResult result =
      redis::looks_like_server(destination)
          ? publish(tables, provenance, destination, options, cluster)
          : export_to_folder(tables, provenance, Path(destination), options, cluster);
  if (ids_file) ids_file->commit();
  return result;
}

TaskRunner export_tasks(const std::shared_ptr<const std::vector<SourceTable>>& tables,
                        const std::string& destination, const ExportOptions& options) {
  const TaskRunner write_file = redis::looks_like_server(destination)
                                    ? nullptr
                                    : folder_tasks(tables, Path(destination), options);
  return [=](const std::string& message) {
    const Json task = Json::parse(message);
    const Json* step = task.find("step");
    if (step == nullptr) return write_file(message);
    if (step->string() == survey_step) {
      return survey_range(task, *tables, options.layout, options.job);
    }
    return work_on_range(task, *tables, destination, options);
  };
}

void audit_export(const ExportSource& source, const ExportOptions& options) {
  Auditor auditor(options.accept);
  std::vector<std::string> pieces;
  // The tables of one checkpoint share one list, and a table that a program made has none.
  std::set<const std::vector<Concern>*> audited{nullptr};
  const auto audit = [&](const std::vector<Concern>* concerns) {
    if (!audited.insert(concerns).second) return;
    for (const Concern& concern : *concerns) check_concern(concern, auditor);
  };
  audit(source.concerns.get());
  for (const Table& table : source.tables) {
    if (table.is_piece) pieces.push_back(table.name);
    audit(table.concerns.get());
  }
  check_pieces(std::move(pieces), auditor);
  auditor.require_closed();
}

PlannedJob<ExportResult> plan_audited(ExportSource source, const std::string& destination,
                                      const ExportOptions& options) {
  const Provenance provenance = provenance_of(source, options);
  const auto tables =
      std::make_shared<const std::vector<SourceTable>>(source_tables(std::move(source)));
  return {[=](const Cluster* cluster) {
            return run_export(*tables, provenance, destination, options, cluster);
          },
          [=] { return export_tasks(tables, destination, options); }};
}

}  // namespace

std::string_view name_of(ExportOutcome outcome) {
  switch (outcome) {
    case ExportOutcome::exported: return "exported";
    case ExportOutcome::staged: return "staged";
    case ExportOutcome::repeated: return "repeated";
    case ExportOutcome::planned: return "planned";
  }
  return "";
}

PlannedJob<ExportResult> plan_export(const Checkpoint& checkpoint, const Selection& selection,
                                     const std::string& destination, const ExportOptions& options) {
  const TableFinder finder(checkpoint, selection);
  ExportSource source = finder.source();
  audit_export(source, options);
  if (source.tables.empty()) throw finder.no_tables();
  return plan_audited(std::move(source), destination, options);
}

ExportResult export_source(ExportSource source, const std::string& destination,
                           const ExportOptions& options) {
  audit_export(source, options);
  if (source.tables.empty()) throw invalid_argument("there is no table to export");
  return plan_audited(std::move(source), destination, options).run(nullptr);
}

ExportResult export_tables(std::vector<Table> tables, const std::string& destination,
                           const ExportOptions& options) {
  return export_source({std::move(tables)}, destination, options);
}

}  // namespace tensorgraft::embeddings
