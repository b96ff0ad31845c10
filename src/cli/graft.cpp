#include "tensorgraft/graft.h"

#include "base/errors.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/plan.h"
#include "formats/config_target.h"
#include "output/save.h"
#include "render/conversion.h"
#include "render/report/report.h"

namespace tensorgraft::cli {
namespace {

GraftOptions graft_options_of(const Arguments& arguments) {
  GraftOptions options{.edits = edits_of(arguments),
                       .exclude = arguments.all("exclude"),
                       .only = arguments.all("only"),
                       .listed_only = arguments.has("listed-only"),
                       .resize = arguments.all("resize"),
                       .fill = arguments.all("fill"),
                       .include_global_step = arguments.has("include-global-step"),
                       .partial = arguments.has("partial"),
                       .job = job_of(arguments),
                       .resume = arguments.has("resume"),
                       .infer_edits = arguments.has("auto"),
                       .accept = arguments.all("accept"),
                       .zero = arguments.all("zero"),
                       .partition_strategy = arguments.all("partition-strategy"),
                       .vocab_offset = arguments.all("vocab-offset"),
                       .ftrl = arguments.one("ftrl").value_or("")};
  for (const auto& [name, values] : arguments.flags) {
    if (name == "vocab") options.vocab.push_back({values[0], values[1], values[2]});
    if (name == "features") options.features.push_back({values[0], values[1], values[2]});
  }
  for (const std::string& path : arguments.all("map")) {
    const std::vector<NamePair> pairs = read_name_map(path);
    options.map.insert(options.map.end(), pairs.begin(), pairs.end());
  }
  return options;
}

using PlanWrite = std::function<PlannedJob<std::string>()>;

std::optional<Path> page_path_of(const Arguments& arguments) {
  const std::optional<std::string> given = arguments.one("report");
  if (!given) return std::nullopt;
  Path page(*given);
  if (const std::optional<std::string> text = arguments.one("output")) {
    const Path output(*text);
    if (page.is_same_as(output.sibling(output.name()).text()))
      throw invalid_argument("--report and -o name the same file").in_file(page.text());
  }
  return page;
}

/// The page comes before the output is even planned, so that it is there whatever stops that.
PlannedJob<std::string> with_page(const GraftPage& page, const Path& path, bool sync,
                                  Rendering rendering, const PlanWrite& plan_write) {
  const auto run = [=](const Cluster* cluster) -> std::string {
    page.save(path, sync);
    if (rendering != Rendering::json)
      print_result(formatted("Wrote the report to {}\n", printable(path.text())));
    try {
      return plan_write().run(cluster);
    } catch (const CheckError& stopped) {
      GraftPage{page.graft, page.source, page.target, stopped.audit()}.save(path, sync);
      throw;
    }
  };
  return {run, [=] { return plan_write().task_runner(); }};
}

CommandPlan graft(const Arguments& arguments) {
  const std::optional<std::string> into = arguments.one("into");
  if (!into)
    throw invalid_argument("--into TARGET is missing: the new model's checkpoint, or its spec");
  const std::optional<std::string> output = arguments.one("output");
  const std::optional<Path> page_path = page_path_of(arguments);
  const SaveOptions options = save_options_of(arguments);
  const Checkpoint source = open(arguments.operands[0]);
  const Checkpoint target = open_target(*into, source);
  const Graft graft(source, target, graft_options_of(arguments));
  CommandPlan plan{.notes = graft.warnings()};

  // A person reads the report while the write goes on; a program gets JSON only if all went well.
  const Rendering rendering = rendering_of(arguments);
  const bool writes = output && graft.ok();
  const bool is_json = rendering == Rendering::json;
  if (!is_json) plan.preview = graft.render(rendering);
  const PlanWrite plan_write = [=]() -> PlannedJob<std::string> {
    if (!writes) {
      return {[=](const Cluster*) { return is_json ? graft.render(rendering) : ""; },
              []() -> TaskRunner { throw worker_disagrees(); }};
    }
    return with_rendering(plan_save(graft.result(), *output, options), [=](const auto& result) {
      return is_json ? graft.render(rendering)
                     : summary_of(result, options.dry_run) + "\n" + update_lost_text(result);
    });
  };
  plan.job = page_path ? with_page({graft, source, target}, *page_path, options.sync, rendering,
                                   plan_write)
                       : plan_write();
  if (!graft.ok()) {
    const char* unwritten = page_path ? "; only the report was written" : "; nothing was written";
    plan.objection = graft.objection() + (output ? unwritten : "");
    plan.exit_code = exit_negative;
  }
  return plan;
}

}  // namespace

Command graft_command() {
  // Here --resize takes its sizes from the target. The edit of that name works in a rules file.
  FlagGroup edits = edit_flags();
  std::erase_if(edits.flags, [](const Flag& flag) { return flag.name == "resize"; });
  return {
      "graft",
      "Warm-start a new model: write TARGET with SRC's values in it",
      {"SRC"},
      {{"Options",
        {{.name = "into",
          .values = {"TARGET"},
          .help = "The new model: a checkpoint, a spec, or a config.json of transformers",
          .required = true},
         {"output", {"DST"}, "Where to write; without it, only the plan is printed", 'o'},
         {"report", {"PAGE"}, "Write the plan as an HTML page too, even if it is incomplete"},
         {"auto", {}, "Apply the edits that `match` is sure of"},
         {"map", {"FILE"}, "Lines of `target_name source_name`"},
         {"exclude", {"GLOB"}, "These target tensors keep their values"},
         {"zero", {"GLOB"}, "These target tensors are new, and start at zero"},
         {"only", {"GLOB"}, "Restore only these target tensors"},
         {"listed-only", {}, "Restore only what the map lists"},
         {"resize", {"GLOB"}, "Where sizes differ, keep the leading indices and fill the rest"},
         {"vocab",
          {"GLOB", "OLD", "NEW"},
          "Move rows by token, from one vocabulary file to another"},
         {"vocab-offset", {"[GLOB=]N"}, "How many rows come before the first token"},
         {"features", {"GLOB", "OLD", "NEW"}, "Move blocks of an axis by name, as in age=4,city=6"},
         {"fill", {"[GLOB=]FILL"}, "auto (default), zeros, init or mean"},
         {"partition-strategy",
          {"[GLOB=]STRATEGY"},
          "div or mod: how ids lie in parts, where no graph says"},
         {"ftrl", {"RATE,L1,L2"}, "The new optimizer's settings, to derive its slots"},
         {"include-global-step", {}, "Take global_step from SRC too"},
         {"resume", {}, "Carry on training: take the learning rate, scheduler and epoch too"},
         {"partial", {}, "Accept missing and mismatched tensors"}}},
       edits,
       output_flags(),
       common_flags()},
      "tensorgraft graft old/ --into new/ -o warm/model.ckpt --rename-prefix dnn/ tower/ \\\n"
      "    --resize '*embedding_weights' --exclude 'tower/layer_2/*'",
      graft};
}

}  // namespace tensorgraft::cli
