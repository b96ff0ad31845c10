#include "tensorgraft/embeddings.h"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "callbacks.h"
#include "embeddings/export.h"
#include "embeddings/manifest.h"
#include "embeddings/find/tables.h"

namespace tensorgraft::python {
namespace {

using namespace embeddings;
using std::chrono::seconds;

template <typename T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// Name, dtype, rows, dim and partition strategy.
using TableRow =
    std::tuple<std::string, std::string, std::int64_t, std::int64_t, std::optional<std::string>>;
/// Name, state, live, created, seconds left, layout, tables and rejected.
using VersionRow =
    std::tuple<std::string, std::string, bool, std::int64_t, std::optional<std::int64_t>,
               std::string, std::vector<TableRow>, bool>;

TableRow row_of(const TableInfo& table) {
  std::optional<std::string> strategy;
  if (table.strategy) strategy = name_of(*table.strategy);
  return {table.name, std::string(name_of(table.dtype)), table.rows, table.dim, strategy};
}

std::vector<TableRow> rows_of(std::span<const TableInfo> tables) {
  std::vector<TableRow> rows(tables.size());
  std::ranges::transform(tables, rows.begin(), row_of);
  return rows;
}

std::vector<TableRow> list_tables(const Checkpoint& checkpoint,
                                  const std::vector<std::string>& globs,
                                  const std::vector<std::string>& strategies) {
  std::vector<TableRow> rows;
  for (const Table& table : find_tables(checkpoint, globs, strategies)) {
    rows.push_back(row_of(info_of(table)));
  }
  return rows;
}

std::vector<VersionRow> list_versions(const std::string& url, const RedisOptions& redis) {
  std::vector<VersionRow> rows;
  for (const Version& version : versions(url, redis)) {
    rows.emplace_back(version.name, name_of(version.state), version.live,
                      version.created.time_since_epoch().count(),
                      version.time_left ? std::optional(version.time_left->count()) : std::nullopt,
                      name_of(version.layout), rows_of(version.tables), version.rejected);
  }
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
      .def("set_layout",
           [](ExportOptions& self, const std::string& name) { self.layout = parse_layout(name); })
      .def("set_ttl", [](ExportOptions& self, std::int64_t ttl) { self.ttl = seconds(ttl); });
}

void bind_reader(nb::module_& module) {
  nb::class_<Reader>(module, "EmbeddingReader")
      .def_static(
          "open",
          [](const std::string& url, const std::string& version, const RedisOptions& redis) {
            return Reader(url, version, redis);
          },
          WithoutGil())
      .def_prop_ro("version", &Reader::version)
      .def_prop_ro("tables", [](const Reader& self) { return rows_of(self.tables()); })
      .def("table",
           [](const Reader& self, const std::string& name) { return row_of(self.table(name)); })
      .def(
          "lookup",
          [](const Reader& self, const std::string& name, const Vector<const std::int64_t>& ids,
             const Vector<std::uint8_t>& rows, const Vector<bool>& found) {
            const std::vector<bool> known =
                self.lookup(name, {ids.data(), ids.size()},
                            std::as_writable_bytes(std::span(rows.data(), rows.size())));
            std::copy_n(known.begin(), std::min(known.size(), found.size()), found.data());
          },
          nb::arg("name"), nb::arg("ids"), nb::arg("rows").noconvert(),
          nb::arg("found").noconvert(), WithoutGil());
}

}  // namespace

void bind_embeddings(nb::module_& module) {
  bind_options(module);
  bind_reader(module);
  module.def("find_tables", list_tables, WithoutGil());
  module.def("list_versions", list_versions, WithoutGil());
  module.def("rollback", rollback, WithoutGil());
  bind_planned_job<ExportResult>(module, "PlannedExport", [](const ExportResult& done) {
    return std::tuple(done.destination, done.version, rows_of(done.tables), done.rows_written,
                      done.notes);
  });
  module.def(
      "plan_export",
      [](const Checkpoint& checkpoint, const std::vector<std::string>& globs,
         const std::vector<std::string>& strategies, const std::string& destination,
         const ExportOptions& options) {
        std::vector<Table> tables = find_tables(checkpoint, globs, strategies);
        if (tables.empty()) throw no_tables(checkpoint);
        return plan_export(std::move(tables), destination, options);
      },
      WithoutGil());
  module.def(
      "prune",
      [](const std::string& url, const RedisOptions& redis, const std::vector<std::string>& names,
         unsigned keep, bool dry_run) { return prune(url, {redis, names, keep, dry_run}); },
      WithoutGil());
  module.def(
      "verify_tables",
      [](const Checkpoint& checkpoint, const std::string& url, const RedisOptions& redis,
         const std::string& version, const std::vector<std::string>& globs, const JobOptions& job) {
        const Verification done = verify(checkpoint, url, {redis, version, globs, job});
        std::vector<std::pair<std::string, std::string>> problems;
        problems.reserve(done.problems.size());
        for (const auto& [table, cause] : done.problems) problems.emplace_back(table, cause);
        return std::tuple(done.version, done.rows_compared, problems);
      },
      WithoutGil());
}

}  // namespace tensorgraft::python
