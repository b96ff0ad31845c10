#include "embeddings/folder.h"

#include "base/errors.h"
#include "base/text.h"
#include "codec/npy.h"
#include "codec/text_file.h"
#include "embeddings/survey.h"
#include "output/file_tasks.h"
#include "output/runner.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::string_view manifest_name = "manifest.json";

void add_counting_ids(Segments& segments, std::int64_t count) {
  segments.add_stream(count * sizeof count, [count](const Segments::Emit& emit, Worker&) {
    for (std::int64_t id = 0; id < count; ++id) emit(std::as_bytes(std::span(&id, 1)));
  });
}

/// NumPy pads strings with zero bytes to one width.
void add_string_ids(Segments& segments, const SourceTable& table) {
  constexpr std::int64_t step = 4096;
  const std::int64_t count = table.rows.shape()[0];
  const std::size_t width = std::max<std::size_t>(table.string_keys->longest(), 1);
  segments.add_literal(numpy::npy_header(formatted("|S{}", width), {count}));
  segments.add_stream(count * width, [=, keys = table.string_keys, name = table.name](
                                         const Segments::Emit& emit, Worker&) {
    for (std::int64_t first = 0; first < count; first += step) {
      for (std::string& key : keys->read(first, std::min(step, count - first))) {
        if (key.ends_with('\0')) {
          throw unimplemented("the key {} ends in a zero byte, which a .npy file would lose",
                              in_quotes(key))
              .in_tensor(name);
        }
        key.resize(width);
        emit(bytes_of(key));
      }
    }
  });
}

OutputFile ids_file(const SourceTable& table, std::size_t id) {
  const std::int64_t count = table.rows.shape()[0];
  OutputFile file{file_name(id, "ids"), Stage::data};
  if (table.string_keys) {
    add_string_ids(file.segments, table);
    return file;
  }
  file.segments.add_literal(numpy::npy_header(DType::int64, {count}));
  table.ids ? file.segments.add_tensor(*table.ids, table.name)
            : add_counting_ids(file.segments, count);
  return file;
}

std::vector<OutputFile> table_files(std::span<const SourceTable> tables) {
  std::vector<OutputFile> files;
  for (std::size_t id = 0; id < tables.size(); ++id) {
    const SourceTable& table = tables[id];
    if (!numpy::type_code_of(table.rows.dtype())) {
      throw unimplemented("{} is {}, which a .npy file cannot hold. Add --cast float32",
                          table_title(table.role, table.name), name_of(table.rows.dtype()));
    }
    const bool is_tensor = table.role == TableRole::tensor;
    if (!is_tensor) files.push_back(ids_file(table, id));
    OutputFile rows{file_name(id, "rows"), Stage::data};
    rows.segments.add_literal(
        numpy::npy_header(table.rows.dtype(), is_tensor ? table.shape : table.rows.shape()));
    rows.segments.add_tensor(table.rows, table.name);
    files.push_back(std::move(rows));
  }
  return files;
}

/// The files of the export that is there now, manifest first.
std::vector<std::string> old_files(const Path& folder) {
  const Path path = folder.child(manifest_name);
  if (!path.is_file()) return {};
  const Manifest old =
      within_file(path.text(), [&] { return Manifest::parse(read_text(*path.open())); });
  std::vector<std::string> names{path.name()};
  for (std::size_t id = 0; id < old.tables.size(); ++id) {
    for (const std::string& name : {file_name(id, "ids"), file_name(id, "rows")}) {
      if (folder.child(name).is_file()) names.push_back(name);
    }
  }
  return names;
}

Destination destination_of(const Path& folder) { return {folder, std::string(manifest_name)}; }

SaveOptions save_options_of(const ExportOptions& options) {
  SaveOptions save{.force = options.force, .sync = options.sync, .job = options.job};
  save.dry_run = options.dry_run;
  return save;
}

}  // namespace

ExportResult export_to_folder(std::span<const SourceTable> tables, const Provenance& provenance,
                              const Path& folder, const ExportOptions& options,
                              const Cluster* cluster) {
  if (!options.version.empty() || options.layout != KeyLayout::rows || options.ttl ||
      options.resume || options.verify || options.delta || options.stage) {
    throw invalid_argument(
        "--version, --layout, --ttl, --resume, --verify, --delta and --stage are for a redis:// "
        "URL, not a folder");
  }
  OutputRunner runner(destination_of(folder), save_options_of(options), [&] {
    WritePlan plan;
    plan.old_files = old_files(folder);
    plan.files = table_files(tables);
    plan.files.push_back({std::string(manifest_name), Stage::index});
    return plan;
  });
  // This reads every row, so it waits until the runner has found that the folder may be written.
  Manifest manifest = survey(tables, options, cluster);
  manifest.provenance = provenance;
  ExportResult result = result_of(manifest, folder.text());
  if (options.dry_run) {
    result.outcome = ExportOutcome::planned;
    return result;
  }
  runner.plan().files.back().segments.add_literal(manifest.serialize());
  result.notes = runner.run(cluster).notes;
  return result;
}

TaskRunner folder_tasks(const std::shared_ptr<const std::vector<SourceTable>>& tables,
                        const Path& folder, const ExportOptions& options) {
  WritePlan plan;
  plan.files = table_files(*tables);
  return file_tasks(std::move(plan), destination_of(folder), save_options_of(options), tables);
}

}  // namespace tensorgraft::embeddings
