#include "render/embeddings.h"

#include <array>
#include <ctime>

#include "audit/rendering.h"
#include "base/box.h"
#include "base/columns.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "embeddings/source_table.h"

namespace tensorgraft::embeddings {
namespace {

bool is_colored(Rendering rendering) { return rendering == Rendering::colored_text; }

/// "3 tables, 1,200 rows, 75.0 KiB"
std::string totals_of(std::span<const TableInfo> tables) {
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
  for (const TableInfo& table : tables) {
    rows += table.rows;
    bytes += table.rows * row_bytes(table);
  }
  return formatted("{}, {}, {}", counted(tables.size(), "table"), counted(rows, "row"),
                   human_bytes(bytes));
}

/// `remarks` has one for each table.
std::string listing(std::span<const TableInfo> tables, std::span<const std::string> remarks,
                    const std::string& summary, Rendering rendering) {
  Columns columns(
      {{true, Color::dim}, {}, {false, Color::dim}, {}, {true}, {false, Color::yellow}});
  for (std::size_t id = 0; id < tables.size(); ++id) {
    const TableInfo& table = tables[id];
    columns.add({std::to_string(id), printable(table.name), std::string(name_of(table.dtype)),
                 to_string(Shape{table.rows, table.dim}),
                 human_bytes(table.rows * row_bytes(table)), remarks[id]});
  }
  return columns.render(is_colored(rendering)) +
         painted(summary, Color::bold, is_colored(rendering)) + "\n";
}

void write_tables(JsonWriter& json, std::span<const TableInfo> tables) {
  json.key("tables").begin_array();
  for (std::size_t id = 0; id < tables.size(); ++id) {
    write_members(json.begin_object(), tables[id], id);
    json.end();
  }
  json.end();
}

std::string date_of(std::chrono::sys_seconds time) {
  const std::time_t seconds = time.time_since_epoch().count();
  std::tm fields{};
  ::gmtime_r(&seconds, &fields);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T UTC", &fields)};
}

std::string time_left_of(const Version& version) {
  if (!version.time_left) return "";
  return "expires in " + human_duration(*version.time_left);
}

std::string remark_on(const TableInfo& table, std::vector<std::string> words) {
  if (!table.strategy)
    words.insert(words.begin(), table.has_string_keys ? "string keys" : "key-value");
  if (table.has_vocabulary) words.emplace_back("vocabulary");
  return joined(words, ", ");
}

/// " and 4 dense tensors", or nothing.
std::string and_dense(std::size_t count) {
  return count == 0 ? "" : " and " + counted(count, "dense tensor");
}

void write_dense(JsonWriter& json, std::span<const DenseInfo> tensors) {
  json.key("dense").begin_array();
  for (const auto& [name, dtype, shape] : tensors) {
    json.begin_object().key("name").string(name).key("dtype").string(name_of(dtype));
    json.key("shape").integers(shape).end();
  }
  json.end();
}

void write_name(JsonWriter& json, std::string_view key, const std::string& name) {
  name.empty() ? json.key(key).null() : json.key(key).string(name);
}

void write_version(JsonWriter& json, const Version& version) {
  json.key("version").string(version.name);
  json.key("state").string(name_of(version.state)).key("live").boolean(version.live);
  json.key("rejected").boolean(version.rejected).key("staged").boolean(version.staged);
  json.key("created").integer(version.created.time_since_epoch().count()).key("seconds_left");
  version.time_left ? json.integer(version.time_left->count()) : json.null();
  write_name(json, "base", version.base);
  write_members(json, version.provenance);
  write_tables(json.key("layout").string(name_of(version.layout)), version.tables);
  write_dense(json, version.dense);
}

std::string origin_of(const Provenance& provenance) {
  std::vector<std::string> words;
  if (!provenance.source.empty()) words.push_back("from " + provenance.source);
  if (provenance.step) words.push_back(formatted("step {}", *provenance.step));
  for (const auto& [name, value] : provenance.metadata)
    words.push_back(formatted("{}={}", name, value));
  return printable(joined(words, ", "));
}

std::string summary_of(const ExportResult& result) {
  const std::string where = printable(result.destination);
  if (result.outcome == ExportOutcome::repeated)
    return formatted("Nothing to do: version {} at {} has this source", result.version, where);
  std::string summary = formatted(
      "{} {}{} to {}", result.outcome == ExportOutcome::planned ? "Would export" : "Exported",
      totals_of(result.tables), and_dense(result.dense.size()), where);
  std::uint64_t rows = 0;
  for (const TableInfo& table : result.tables) rows += table.rows;
  if (!result.base.empty()) {
    summary += formatted(" (a delta of {} against version {})", counted(result.rows_written, "row"),
                         result.base);
  } else if (rows > result.rows_written) {
    summary += formatted(" ({} there already)", counted(rows - result.rows_written, "row"));
  }
  if (result.version.empty() || result.outcome == ExportOutcome::planned) return summary;
  return formatted("{}; version {} is {}", summary, result.version,
                   result.outcome == ExportOutcome::staged ? "staged" : "live");
}

}  // namespace

std::string render_source(const ExportSource& source, Rendering rendering) {
  if (rendering == Rendering::json) {
    JsonWriter json;
    json.begin_object().key("tables").begin_array();
    for (std::size_t id = 0; id < source.tables.size(); ++id) {
      write_members(json.begin_object(), info_of(source.tables[id]), id);
      json.key("parts").integer(source.tables[id].parts).end();
    }
    std::vector<DenseInfo> dense;
    for (const auto& [name, tensor] : source.dense)
      dense.push_back({name, tensor.dtype(), tensor.shape()});
    write_dense(json.end(), dense);
    return json.end().finish();
  }
  std::vector<TableInfo> infos;
  std::vector<std::string> remarks;
  for (const Table& table : source.tables) {
    std::vector<std::string> words;
    if (table.parts > 1) words.push_back(counted(table.parts, "part"));
    if (table.strategy == Strategy::mod) words.emplace_back("ids by mod");
    remarks.push_back(remark_on(infos.emplace_back(info_of(table)), words));
  }
  return listing(infos, remarks, totals_of(infos) + and_dense(source.dense.size()), rendering);
}

std::string render_export(const ExportResult& result, Rendering rendering) {
  if (rendering == Rendering::json) {
    JsonWriter json;
    write_audit(json.begin_object(), {result.checks});
    json.key("destination")
        .string(result.destination)
        .key("outcome")
        .string(name_of(result.outcome));
    write_name(json, "version", result.version);
    write_name(json, "base", result.base);
    write_tables(json.key("rows_written").integer(result.rows_written), result.tables);
    write_dense(json, result.dense);
    return json.end().finish();
  }
  std::vector<std::string> remarks;
  for (const TableInfo& table : result.tables) {
    std::vector<std::string> words;
    if (table.strategy) words.push_back(formatted("ids by {}", name_of(*table.strategy)));
    remarks.push_back(remark_on(table, words));
  }
  return listing(result.tables, remarks, summary_of(result), rendering);
}

std::string render_versions(std::span<const Version> versions, Rendering rendering) {
  if (rendering == Rendering::json) {
    JsonWriter json;
    json.begin_object().key("versions").begin_array();
    for (const Version& version : versions) {
      write_version(json.begin_object(), version);
      json.end();
    }
    return json.end().end().finish();
  }
  if (versions.empty()) return "No versions\n";
  Columns columns({{},
                   {false, Color::green},
                   {},
                   {false, Color::dim},
                   {},
                   {},
                   {false, Color::yellow},
                   {false, Color::dim}});
  for (const Version& version : versions) {
    const std::string_view role = version.staged ? "staged" : "";
    columns.add({version.name, std::string(version.live ? "live" : role),
                 formatted("{}{}", name_of(version.state), version.rejected ? ", rejected" : ""),
                 date_of(version.created),
                 version.base.empty() ? std::string(name_of(version.layout)) : "delta",
                 totals_of(version.tables) + and_dense(version.dense.size()), time_left_of(version),
                 origin_of(version.provenance)});
  }
  return columns.render(is_colored(rendering));
}

std::string render_status(const Status& status, Rendering rendering) {
  const bool ok = status.problems.empty();
  if (rendering == Rendering::json) {
    JsonWriter json;
    json.begin_object().key("ok").boolean(ok).key("problems").strings(status.problems);
    if (status.live) {
      write_version(json.key("age").integer(status.age.count()), *status.live);
    } else {
      json.key("age").null().key("version").null();
    }
    return json.end().finish();
  }
  std::string text = status.live ? render_versions({&*status.live, 1}, rendering) : "";
  for (const std::string& problem : status.problems)
    text += painted("Problem: " + problem, Color::red, is_colored(rendering)) + "\n";
  if (!ok || !status.live) return text;
  return text +
         painted(formatted("Version {} is live and whole, and was exported {} ago",
                           status.live->name, human_duration(status.age)),
                 Color::green, is_colored(rendering)) +
         "\n";
}

std::string render_switch(const std::string& version, Rendering rendering) {
  if (rendering != Rendering::json) return formatted("Version {} is live\n", version);
  return JsonWriter().begin_object().key("version").string(version).end().finish();
}

std::string render_pruned(std::span<const std::string> versions, bool dry_run,
                          Rendering rendering) {
  if (rendering == Rendering::json) {
    JsonWriter json;
    json.begin_object().key("removed").strings(versions).key("dry_run").boolean(dry_run);
    return json.end().finish();
  }
  if (versions.empty()) return "Nothing to remove\n";
  return formatted("{} {}: {}\n", dry_run ? "Would remove" : "Removed",
                   counted(versions.size(), "version"), joined(versions, ", "));
}

std::string render_verification(const Verification& result, Rendering rendering) {
  const bool ok = result.problems.empty();
  if (rendering == Rendering::json) {
    JsonWriter json;
    json.begin_object().key("ok").boolean(ok).key("version").string(result.version);
    json.key("rows_compared").integer(result.rows_compared).key("problems").begin_array();
    for (const auto& [table, cause] : result.problems) {
      json.begin_object().key("table").string(table).key("cause").string(cause).end();
    }
    return json.end().end().finish();
  }
  std::string text;
  for (const auto& [table, cause] : result.problems) {
    text += formatted("{}: {}\n", printable(table), cause);
  }
  const std::string summary =
      formatted("Version {} {} the checkpoint ({} compared)", result.version,
                ok ? "equals" : "differs from", counted(result.rows_compared, "row"));
  return text + painted(summary, ok ? Color::green : Color::red, is_colored(rendering)) + "\n";
}

}  // namespace tensorgraft::embeddings
