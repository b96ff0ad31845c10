#include "tensorgraft/embeddings.h"

#include "callbacks.h"
#include "embedding_rows.h"
#include "embeddings/export.h"
#include "embeddings/source_table.h"

namespace tensorgraft::python {
namespace {

using namespace embeddings;
using std::chrono::seconds;

/// The fields of tensorgraft.embeddings.Version.
using VersionRow = std::tuple<std::string, std::string, bool, std::int64_t,
                              std::optional<std::int64_t>, std::string, std::vector<TableRow>, bool,
                              bool, std::string, ProvenanceRow, std::vector<std::string>>;

VersionRow version_row(const Version& version) {
  std::vector<std::string> dense;
  for (const DenseInfo& tensor : version.dense) dense.push_back(tensor.name);
  return {version.name,
          std::string(name_of(version.state)),
          version.live,
          version.created.time_since_epoch().count(),
          version.time_left ? std::optional(version.time_left->count()) : std::nullopt,
          std::string(name_of(version.layout)),
          table_rows(version.tables),
          version.rejected,
          version.staged,
          version.base,
          provenance_row(version.provenance),
          dense};
}

std::vector<TableRow> list_tables(const Checkpoint& checkpoint, const Selection& selection) {
  std::vector<TableInfo> infos;
  for (const Table& table : find_source(checkpoint, selection).tables)
    infos.push_back(info_of(table));
  return table_rows(infos);
}

std::vector<VersionRow> list_versions(const std::string& url, const RedisOptions& redis) {
  std::vector<VersionRow> rows;
  for (const Version& version : versions(url, redis)) rows.push_back(version_row(version));
  return rows;
}

void bind_options(nb::module_& module) {
  nb::class_<RedisOptions>(module, "RedisOptions")
      .def(nb::init<>())
      .def_rw("prefix", &RedisOptions::prefix)
      .def_rw("password", &RedisOptions::password)
      .def_rw("ca_file", &RedisOptions::ca_file)
      .def_rw("cert_file", &RedisOptions::cert_file)
      .def_rw("key_file", &RedisOptions::key_file)
      .def("set_timeout", [](RedisOptions& self, std::int64_t milliseconds) {
        self.timeout = std::chrono::milliseconds(milliseconds);
      });

  nb::class_<ExportOptions>(module, "ExportOptions")
      .def(nb::init<>())
      .def_rw("redis", &ExportOptions::redis)
      .def_rw("version", &ExportOptions::version)
      .def_rw("resume", &ExportOptions::resume)
      .def_rw("verify", &ExportOptions::verify)
      .def_rw("ids_file", &ExportOptions::ids_file)
      .def_rw("force", &ExportOptions::force)
      .def_rw("sync", &ExportOptions::sync)
      .def_rw("job", &ExportOptions::job)
      .def_rw("accept", &ExportOptions::accept)
      .def_rw("delta", &ExportOptions::delta)
      .def_rw("stage", &ExportOptions::stage)
      .def_rw("dry_run", &ExportOptions::dry_run)
      .def_rw("step", &ExportOptions::step)
      .def_rw("metadata", &ExportOptions::metadata)
      .def("set_layout",
           [](ExportOptions& self, const std::string& name) { self.layout = parse_layout(name); })
      .def("set_ttl", [](ExportOptions& self, std::int64_t ttl) { self.ttl = seconds(ttl); });
}

void bind_versions(nb::module_& module) {
  module.def("list_versions", list_versions, WithoutGil());
  module.def("rollback", rollback, WithoutGil());
  module.def(
      "promote",
      [](const std::string& url, const std::string& version, const std::vector<std::string>& accept,
         const RedisOptions& redis) { return promote(url, {redis, version, accept}); },
      WithoutGil());
  module.def(
      "status",
      [](const std::string& url, std::optional<std::int64_t> max_age, const RedisOptions& redis) {
        const Status found =
            status(url, max_age ? std::optional(seconds(*max_age)) : std::nullopt, redis);
        return std::tuple(found.live ? std::optional(version_row(*found.live)) : std::nullopt,
                          found.age.count(), found.problems);
      },
      nb::arg("url"), nb::arg("max_age").none(), nb::arg("redis"), WithoutGil());
  module.def(
      "prune",
      [](const std::string& url, const RedisOptions& redis, const std::vector<std::string>& names,
         unsigned keep, bool dry_run,
         std::int64_t grace) { return prune(url, {redis, names, keep, dry_run, seconds(grace)}); },
      WithoutGil());
}

}  // namespace

void bind_embeddings(nb::module_& module) {
  bind_options(module);
  bind_versions(module);
  module.def("find_tables", list_tables, WithoutGil());
  bind_planned_job<ExportResult>(module, "PlannedExport", [](const ExportResult& done) {
    return std::tuple(done.destination, done.version, table_rows(done.tables), done.rows_written,
                      std::string(name_of(done.outcome)), done.base, done.notes);
  });
  module.def("plan_export", plan_export, WithoutGil());
  module.def(
      "verify_tables",
      [](const Checkpoint& checkpoint, const std::string& url, const RedisOptions& redis,
         const std::string& version, const Selection& selection, const JobOptions& job) {
        const embeddings::Verification done =
            verify(checkpoint, url, {redis, version, selection.tables, job, selection});
        std::vector<std::pair<std::string, std::string>> problems;
        problems.reserve(done.problems.size());
        for (const auto& [table, cause] : done.problems) problems.emplace_back(table, cause);
        return std::tuple(done.version, done.rows_compared, problems);
      },
      WithoutGil());
}

}  // namespace tensorgraft::python
