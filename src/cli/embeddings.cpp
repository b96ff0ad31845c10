#include "tensorgraft/embeddings.h"

#include <charconv>
#include <map>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/plan.h"
#include "cli/table_flags.h"
#include "embeddings/export.h"
#include "embeddings/manifest.h"
#include "embeddings/find/tables.h"
#include "render/embeddings.h"

namespace tensorgraft::cli {
namespace {

using namespace embeddings;

/// "90", "90s", "15m", "24h" or "7d".
std::optional<std::chrono::seconds> duration_of(const Arguments& arguments, std::string_view flag) {
  static const std::map<std::string_view, std::int64_t> units{
      {"", 1}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
  const std::optional<std::string> text = arguments.one(flag);
  if (!text) return std::nullopt;
  std::uint32_t count = 0;
  const char* end = text->data() + text->size();
  const auto unit = units.find({std::from_chars(text->data(), end, count).ptr, end});
  if (count == 0 || unit == units.end()) {
    throw invalid_argument("--{} takes a time such as 90, 15m, 24h or 7d, not {}", flag,
                           in_quotes(*text));
  }
  return std::chrono::seconds(count * unit->second);
}

std::int64_t parse_id(const std::string& text) {
  std::int64_t id = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw invalid_argument("an id is a signed 64-bit number, not {}", in_quotes(text));
  }
  return id;
}

FlagGroup redis_flags() {
  return {"Redis (the password comes from the URL or $TENSORGRAFT_REDIS_PASSWORD)",
          {{"prefix", {"PREFIX"}, "What all keys start with (default: tg)"},
           {"timeout", {"TIME"}, "How long a server may be silent or away (default: 20s)"},
           {"cacert", {"FILE"}, "For rediss://, trust this authority instead of the system's"},
           {"cert", {"FILE"}, "The client's certificate"},
           {"key", {"FILE"}, "Its private key"}}};
}

RedisOptions redis_of(const Arguments& arguments) {
  RedisOptions redis{.ca_file = arguments.one("cacert").value_or(""),
                     .cert_file = arguments.one("cert").value_or(""),
                     .key_file = arguments.one("key").value_or("")};
  if (const auto prefix = arguments.one("prefix")) redis.prefix = *prefix;
  if (const auto timeout = duration_of(arguments, "timeout")) redis.timeout = *timeout;
  return redis;
}

/// An empty one, as from an unset shell variable, must not pass for the default.
std::string version_of(const std::optional<std::string>& given) {
  if (given && given->empty()) throw invalid_argument("the version is empty");
  return given.value_or("");
}

Checkpoint edited_source(const Arguments& arguments) {
  Checkpoint edited =
      fully_described(apply_edits(open(arguments.operands[0]), edits_of(arguments)));
  print_notes(edited.traits().notes);
  return edited;
}

std::vector<Table> tables_of(const Checkpoint& checkpoint, const Arguments& arguments) {
  return find_source(checkpoint, selection_of(arguments)).tables;
}

ExitCode run_ls(const Arguments& arguments) {
  const Checkpoint checkpoint = edited_source(arguments);
  const std::vector<Table> tables = tables_of(checkpoint, arguments);
  print_result(render_tables(tables, rendering_of(arguments)));
  if (tables.empty()) print_notes({{no_tables(checkpoint).what()}});
  return exit_done;
}

CommandPlan run_export(const Arguments& arguments) {
  const ExportOptions options{.redis = redis_of(arguments),
                              .version = version_of(arguments.one("version")),
                              .layout = parse_layout(arguments.one("layout").value_or("rows")),
                              .ttl = duration_of(arguments, "ttl"),
                              .resume = arguments.has("resume"),
                              .verify = arguments.has("verify"),
                              .ids_file = arguments.one("ids-file").value_or(""),
                              .force = arguments.has("force"),
                              .sync = !arguments.has("no-sync"),
                              .job = job_of(arguments),
                              .accept = arguments.all("accept")};
  const Checkpoint checkpoint =
      fully_described(apply_edits(open(arguments.operands[0]), edits_of(arguments)));
  const std::vector<Table> tables = tables_of(checkpoint, arguments);
  if (tables.empty()) throw no_tables(checkpoint);
  const auto render = [rendering = rendering_of(arguments)](const ExportResult& result) {
    return render_export(result, rendering);
  };
  return {.notes = checkpoint.traits().notes,
          .job = with_rendering(plan_export(tables, arguments.operands[1], options), render)};
}

ExitCode run_get(const Arguments& arguments) {
  std::vector<std::int64_t> ids;
  for (const std::string& word : std::span(arguments.operands).subspan(2)) {
    ids.push_back(parse_id(word));
  }
  const Reader reader(arguments.operands[0], version_of(arguments.one("version")),
                      redis_of(arguments));
  const TableInfo& table = reader.table(arguments.operands[1]);
  std::vector<std::byte> rows(ids.size() * row_bytes(table));
  const std::vector<bool> found = reader.lookup(table.name, ids, rows);
  print_result(render_rows(reader.version(), table, ids, rows, found, rendering_of(arguments)));
  return found == std::vector(ids.size(), true) ? exit_done : exit_negative;
}

ExitCode run_versions(const Arguments& arguments) {
  print_result(render_versions(versions(arguments.operands[0], redis_of(arguments)),
                               rendering_of(arguments)));
  return exit_done;
}

ExitCode run_rollback(const Arguments& arguments) {
  const std::string version =
      rollback(arguments.operands[0], version_of(arguments.one("version")), redis_of(arguments));
  print_result(render_rollback(version, rendering_of(arguments)));
  return exit_done;
}

ExitCode run_prune(const Arguments& arguments) {
  PruneOptions options{.redis = redis_of(arguments),
                       .versions = arguments.all("version"),
                       .dry_run = arguments.has("dry-run")};
  if (const auto keep = number_of(arguments, "keep", 0)) {
    if (!options.versions.empty()) throw invalid_argument("give --keep or --version, not both");
    options.keep = *keep;
  }
  print_result(render_pruned(prune(arguments.operands[0], options), options.dry_run,
                             rendering_of(arguments)));
  return exit_done;
}

ExitCode run_verify(const Arguments& arguments) {
  const embeddings::Verification result =
      embeddings::verify(edited_source(arguments), arguments.operands[1],
                         {redis_of(arguments), version_of(arguments.one("version")),
                          arguments.all("table"), job_of(arguments)});
  print_result(render_verification(result, rendering_of(arguments)));
  return result.problems.empty() ? exit_done : exit_negative;
}

std::vector<Command> subcommands() {
  const Flag version{"version", {"V"}, "This version, not the live one"};
  return {
      {"embeddings ls",
       "List the embedding tables of a checkpoint",
       {"PATH"},
       {table_flags(), edit_flags(), common_flags()},
       "tensorgraft embeddings ls run7/",
       run_ls},
      {"embeddings export",
       "Write tables to Redis as a new live version, or to .npy files",
       {"PATH", "URL|FOLDER"},
       {{"Options",
         {{"version", {"V"}, "The new version's name (default: the Unix time)"},
          {"layout", {"rows|blocks"}, "A key for each row (default), or for 64 KiB of rows"},
          {"ttl", {"TIME"}, "Let the version expire after this long, such as 3600 or 24h"},
          {"resume", {}, "Go on with an interrupted export of the same source"},
          {"verify", {}, "Read every row back before going live, not only a sample"},
          {"ids-file", {"FILE"}, "Write EasyRec's embed_name_to_ids.txt here"},
          accept_checks_flag,
          {"force", {}, "Replace existing files", 'f'},
          {"no-sync", {}, "Do not wait for the disk"},
          ray_flag}},
        table_flags(),
        redis_flags(),
        edit_flags(),
        common_flags()},
       "tensorgraft embeddings export run7/ redis://localhost:6379 --cast bf16 --ttl 7d",
       run_export},
      {"embeddings get",
       "Print rows from Redis",
       {"URL", "TABLE", "ID", "[ID...]"},
       {{"Options", {version}}, redis_flags(), common_flags()},
       "tensorgraft embeddings get redis://localhost input_layer/user_id_embedding 7 42",
       run_get},
      {"embeddings verify",
       "Compare every row in Redis with a checkpoint",
       {"PATH", "URL"},
       {{"Options", {version, {"table", {"GLOB"}, "Only these tables"}}},
        redis_flags(),
        edit_flags(),
        common_flags()},
       "tensorgraft embeddings verify run7/ redis://localhost",
       run_verify},
      {"embeddings versions",
       "List the versions in Redis",
       {"URL"},
       {redis_flags(), common_flags()},
       "tensorgraft embeddings versions redis://localhost",
       run_versions},
      {"embeddings rollback",
       "Make an earlier version live again",
       {"URL"},
       {{"Options", {{"version", {"V"}, "This one, not the last good one that was live before"}}},
        redis_flags(),
        common_flags()},
       "tensorgraft embeddings rollback redis://localhost",
       run_rollback},
      {"embeddings prune",
       "Remove old versions, never the live one",
       {"URL"},
       {{"Options",
         {{"keep", {"N"}, "Keep N complete versions, from the live one back (default: 2)"},
          {"version", {"V"}, "Remove just these versions"},
          {"dry-run", {}, "Say what would be removed, and remove nothing", 'n'}}},
        redis_flags(),
        common_flags()},
       "tensorgraft embeddings prune redis://localhost --keep 3",
       run_prune},
  };
}

}  // namespace

Command embeddings_command() {
  static const std::vector<Command> table = subcommands();
  return {"embeddings", "Export embedding tables to Redis, and look after their versions",
          {},           {},
          "",           {},
          table};
}

}  // namespace tensorgraft::cli
