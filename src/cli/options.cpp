#include "cli/options.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/terminal.h"

namespace tensorgraft::cli {

std::optional<unsigned> number_of(const Arguments& arguments, std::string_view flag,
                                  unsigned least) {
  const std::optional<std::string> text = arguments.one(flag);
  if (!text) return std::nullopt;
  const std::optional<std::uint64_t> number = parse_unsigned(*text);
  if (!number || *number < least || *number > std::numeric_limits<int>::max()) {
    throw invalid_argument("--{} takes a whole number from {} on, not {}", flag, least,
                           in_quotes(*text));
  }
  return static_cast<unsigned>(*number);
}

double real_value_of(std::string_view text, std::string_view flag) {
  if (const std::optional<double> number = parse_real(trimmed(text))) return *number;
  throw invalid_argument("--{} takes numbers, not {}", flag, in_quotes(text));
}

std::string required_output(const Arguments& arguments) {
  if (std::optional<std::string> output = arguments.one("output")) return *output;
  throw invalid_argument("-o is missing: say where to write");
}

FlagGroup common_flags() {
  return {"For every command",
          {{"json", {}, "Print the result as JSON"},
           {"threads", {"N"}, "Threads to use (default: one for each core)"},
           {"max-memory", {"SIZE"}, "Memory for data buffers (default: 64MiB)"}}};
}

JobOptions job_of(const Arguments& arguments) {
  JobOptions job;
  job.threads = number_of(arguments, "threads", 0).value_or(0);
  if (const auto size = arguments.one("max-memory")) job.max_memory = parse_size(*size);
  job.on_progress = show_progress;
  return job;
}

Rendering rendering_of(const Arguments& arguments) {
  if (arguments.has("json")) return Rendering::json;
  return results_are_colored() ? Rendering::colored_text : Rendering::text;
}

FlagGroup edit_flags() {
  FlagGroup group{"Edits, applied in the order given", {}};
  for (const EditSyntax& edit : edit_syntax())
    group.flags.push_back({edit.verb, edit.arguments, edit.help});
  return group;
}

std::vector<Edit> edits_of(const Arguments& arguments) {
  const std::vector<EditSyntax> known = edit_syntax();
  std::vector<Edit> edits;
  for (const auto& [name, values] : arguments.flags) {
    const auto edit = std::ranges::find(known, name, &EditSyntax::verb);
    // A command's own flag may have an edit's name, as graft's --resize does.
    if (edit != known.end() && edit->arguments.size() == values.size())
      edits.push_back({name, values});
  }
  return edits;
}

FlagGroup output_flags() {
  return {"Output",
          {{"to",
            {"FORMAT"},
            "tf, torch, dcp, safetensors or npz; or keras, hdf5, onnx, graphdef or flax for a copy "
            "of such a file (default: by extension or input)"},
           {"shard-size", {"SIZE"}, "Write shards of at most this size, such as 5GB"},
           {"ties", {"copy|record"}, "Store every tied name, or one with a record of the others"},
           {"weights-only", {}, "For torch: leave out what weights_only=True would refuse"},
           {"latest", {}, "For TensorFlow: make the output the latest checkpoint of a run"},
           accept_checks_flag,
           {"force", {}, "Replace an existing output", 'f'},
           {"no-sync", {}, "Do not wait for the disk"},
           ray_flag,
           {"dry-run", {}, "Say what would be written, and write nothing", 'n'}}};
}

SaveOptions save_options_of(const Arguments& arguments) {
  SaveOptions options{.format = arguments.one("to").value_or(""),
                      .weights_only = arguments.has("weights-only"),
                      .force = arguments.has("force"),
                      .sync = !arguments.has("no-sync"),
                      .dry_run = arguments.has("dry-run"),
                      .job = job_of(arguments),
                      .accept = arguments.all("accept"),
                      .latest = arguments.has("latest")};
  if (const auto size = arguments.one("shard-size")) options.shard_size = parse_size(*size);
  if (const auto ties = arguments.one("ties")) options.ties = parse_ties(*ties);
  return options;
}

}  // namespace tensorgraft::cli
