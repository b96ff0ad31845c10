#include "checkpoint/extras.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/terminal.h"

namespace tensorgraft::cli {
namespace {

ExitCode ls(const Arguments& arguments) {
  const ListOptions options{.globs = {arguments.operands.begin() + 1, arguments.operands.end()},
                            .sha256 = arguments.has("sha256"),
                            .job = job_of(arguments)};
  const Checkpoint checkpoint = open(arguments.operands[0]);
  print_result(render_list(checkpoint, rendering_of(arguments), options));
  if (const std::string node = weights_node_of(checkpoint); !node.empty()) {
    print_notes({{root_hint(node)}});
  }
  print_notes(checkpoint.traits().notes);
  return exit_done;
}

ExitCode tree(const Arguments& arguments) {
  const TreeOptions options{.depth = number_of(arguments, "depth", 0),
                            .fold = !arguments.has("no-fold")};
  const Checkpoint checkpoint = open(arguments.operands[0]);
  print_result(render_tree(checkpoint, rendering_of(arguments), options));
  print_notes(checkpoint.traits().notes);
  return exit_done;
}

}  // namespace

Command ls_command() {
  return {"ls",
          "List names, dtypes, shapes and sizes",
          {"PATH", "[GLOB...]"},
          {{"Options", {{"sha256", {}, "Read each tensor and print its digest"}}}, common_flags()},
          "tensorgraft ls run7/ '*embedding*'",
          ls};
}

Command tree_command() {
  return {"tree",
          "Show the names as a tree, with parameters and bytes",
          {"PATH"},
          {{"Options",
            {{"depth", {"N"}, "Show only the first N segments of each name"},
             {"no-fold", {}, "Show every repeated layer, not layers.{0..31}"}}},
           common_flags()},
          "tensorgraft tree model.safetensors --depth 3",
          tree};
}

}  // namespace tensorgraft::cli
