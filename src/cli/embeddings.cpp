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
  const auto [suffix, error] = std::from_chars(text->data(), end, count);
  const auto unit = units.find({suffix, end});
  if (error != std::errc() || unit == units.end() || (count == 0 && flag != "grace")) {
    throw invalid_argument("--{} takes a time such as 90, 15m, 24h or 7d, not {}", flag,
                           in_quotes(*text));
  }
  return std::chrono::seconds(count * unit->second);
}

std::vector<std::int64_t> parse_ids(std::span<const std::string> words, const TableInfo& table) {
  std::vector<std::int64_t> ids;
  for (const std::string& word : words) {
    const std::optional<std::int64_t> id = parse_signed(word);
    if (!id) {
      throw invalid_argument("an id is a signed 64-bit number, not {}", in_quotes(word))
          .with_hint(table.has_vocabulary ? "Add --tokens to use the table's vocabulary" : "");
    }
    ids.push_back(*id);
  }
  return ids;
}

std::optional<std::int64_t> step_of(const Arguments& arguments) {
  const std::optional<std::string> text = arguments.one("step");
  if (!text) return std::nullopt;
  if (const std::optional<std::int64_t> step = parse_signed(*text)) return step;
  throw invalid_argument("--step takes a whole number, not {}", in_quotes(*text));
}

Metadata metadata_of(const Arguments& arguments) {
  Metadata metadata;
  for (const std::string& item : arguments.all("metadata")) {
    const std::size_t sign = item.find('=');
    if (sign == std::string::npos)
      throw invalid_argument("--metadata takes NAME=VALUE, not {}", in_quotes(item));
    metadata[item.substr(0, sign)] = item.substr(sign + 1);
  }
  return metadata;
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

ExitCode run_ls(const Arguments& arguments) {
  const TableFinder finder(edited_source(arguments), selection_of(arguments));
  const ExportSource source = finder.source();
  print_result(render_source(source, rendering_of(arguments)));
  for (const Concern& concern : *source.concerns) {
    const std::vector<std::string>& names = concern.check.tensors;
    print_notes({{concern.check.message + (names.empty() ? "" : ": " + some_of(names))}});
  }
  if (source.tables.empty()) print_notes({{finder.no_tables().what()}});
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
                              .accept = arguments.all("accept"),
                              .delta = arguments.has("delta"),
                              .stage = arguments.has("stage"),
                              .dry_run = arguments.has("dry-run"),
                              .step = step_of(arguments),
                              .metadata = metadata_of(arguments)};
  const Checkpoint checkpoint =
      fully_described(apply_edits(open(arguments.operands[0]), edits_of(arguments)));

  const auto render = [rendering = rendering_of(arguments)](const ExportResult& result) {
    return render_export(result, rendering);
  };
  return {.notes = checkpoint.traits().notes,
          .job = with_rendering(
              plan_export(checkpoint, selection_of(arguments), arguments.operands[1], options),
              render)};
}

ExitCode run_get(const Arguments& arguments) {
  const std::optional<std::string> pooling = arguments.one("pool");
  const Reader reader(arguments.operands[0], version_of(arguments.one("version")),
                      redis_of(arguments));
  const TableInfo& table = reader.table(arguments.operands[1]);
  const std::span<const std::string> words = std::span(arguments.operands).subspan(2);
  RowIds ids;
  if (table.has_string_keys || arguments.has("tokens")) {
    ids.tokens.assign(words.begin(), words.end());
  } else {
    ids.numbers = parse_ids(words, table);
  }
  const Rows rows = ids.tokens.empty() ? reader.lookup(table.name, ids.numbers)
                                       : reader.lookup(table.name, ids.tokens);
  print_result(
      pooling ? render_pooled(table.name, rows, parse_pooling(*pooling), rendering_of(arguments))
              : render_rows(table.name, ids, rows, rendering_of(arguments)));
  return rows.found == std::vector(ids.size(), true) ? exit_done : exit_negative;
}

ExitCode run_status(const Arguments& arguments) {
  const Status found =
      status(arguments.operands[0], duration_of(arguments, "max-age"), redis_of(arguments));
  print_result(render_status(found, rendering_of(arguments)));
  return found.problems.empty() ? exit_done : exit_negative;
}

ExitCode run_promote(const Arguments& arguments) {
  const std::string version =
      promote(arguments.operands[0],
              {redis_of(arguments), version_of(arguments.one("version")), arguments.all("accept")});
  print_result(render_switch(version, rendering_of(arguments)));
  return exit_done;
}

ExitCode run_versions(const Arguments& arguments) {
  print_result(render_versions(versions(arguments.operands[0], redis_of(arguments)),
                               rendering_of(arguments)));
  return exit_done;
}

ExitCode run_rollback(const Arguments& arguments) {
  const std::string version =
      rollback(arguments.operands[0], version_of(arguments.one("version")), redis_of(arguments));
  print_result(render_switch(version, rendering_of(arguments)));
  return exit_done;
}

ExitCode run_prune(const Arguments& arguments) {
  PruneOptions options{.redis = redis_of(arguments),
                       .versions = arguments.all("version"),
                       .dry_run = arguments.has("dry-run"),
                       .grace = duration_of(arguments, "grace").value_or(std::chrono::seconds(0))};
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
                          arguments.all("table"), job_of(arguments), selection_of(arguments)});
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
          {"delta", {}, "Send only the rows that differ from the live version"},
          {"stage", {}, "Write the whole version, and leave it for `promote` to make live"},
          {"dry-run", {}, "Check everything and count the rows to send, but write nothing", 'n'},
          {"step", {"N"}, "Record this training step, not the checkpoint's own"},
          {"metadata", {"NAME=VALUE"}, "Record this with the version"},
          {"layout", {"rows|blocks"}, "A key for each row (default), or for 64 KiB of rows"},
          {"ttl", {"TIME"}, "Let the version expire after this long, such as 3600 or 24h"},
          {"resume", {}, "Go on with an interrupted export of the same source"},
          {"verify", {}, "Read every row back before going live, not only a sample"},
          {"ids-file", {"FILE"}, "Write EasyRec's embed_name_to_ids.txt here"},
          accept_checks_flag,
          {"force", {}, "Replace existing files, or export a source again", 'f'},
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
       {{"Options",
         {version,
          {"tokens", {}, "Look the words up in the table's vocabulary"},
          {"pool", {"sum|mean"}, "Print one row, pooled over all the ids"}}},
        redis_flags(),
        common_flags()},
       "tensorgraft embeddings get redis://localhost input_layer/user_id_embedding 7 42",
       run_get},
      {"embeddings verify",
       "Compare every row in Redis with a checkpoint",
       {"PATH", "URL"},
       {{"Options", {version}}, table_flags(), redis_flags(), edit_flags(), common_flags()},
       "tensorgraft embeddings verify run7/ redis://localhost",
       run_verify},
      {"embeddings versions",
       "List the versions in Redis",
       {"URL"},
       {redis_flags(), common_flags()},
       "tensorgraft embeddings versions redis://localhost",
       run_versions},
      {"embeddings status",
       "Tell whether a whole, fresh version is live",
       {"URL"},
       {{"Options",
         {{"max-age", {"TIME"}, "Exit 1 if its export is older than this, such as 26h"}}},
        redis_flags(),
        common_flags()},
       "tensorgraft embeddings status redis://localhost --max-age 26h",
       run_status},
      {"embeddings promote",
       "Make a staged version live",
       {"URL"},
       {{"Options", {{"version", {"V"}, "This one, not the newest"}, accept_checks_flag}},
        redis_flags(),
        common_flags()},
       "tensorgraft embeddings promote redis://localhost",
       run_promote},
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
          {"grace", {"TIME"}, "Also keep the versions that were live within this time"},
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
