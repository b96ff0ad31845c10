#include "tensorgraft/match.h"

#include "base/format.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "formats/config_target.h"
#include "output/document.h"

namespace tensorgraft::cli {
namespace {

ExitCode match(const Arguments& arguments) {
  const std::optional<std::string> output = arguments.one("output");
  const Checkpoint source = open(arguments.operands[0]);
  const Checkpoint target = open_target(arguments.operands[1], source);
  print_notes(source.traits().notes);
  print_notes(target.traits().notes);
  const Match match(source, target,
                    {edits_of(arguments), !arguments.has("no-values"), job_of(arguments)});
  const Rendering rendering = rendering_of(arguments);
  const bool writes = output && !match.empty();
  if (writes) {
    const DeferredSignals signals;
    write_document(Path(*output), arguments.has("force"), !arguments.has("no-sync"),
                   [&] { return match.rules(); });
  }
  if (writes && rendering != Rendering::json) {
    print_notes(match.warnings(), "warning");
    print_result(formatted("{}\nWrote {}\n", match.summary(), printable(Path(*output).text())));
  } else {
    print_result(match.render(rendering));
  }
  if (!match.empty()) return exit_done;
  print_error(formatted("nothing matches for sure{}", output ? "; nothing was written" : ""));
  return exit_negative;
}

}  // namespace

Command match_command() {
  return {"match",
          "Infer the edits that make SRC fit TARGET, as a rules file",
          {"SRC", "TARGET"},
          {{"Options",
            {{"output", {"RULES"}, "Where to write the rules; without it, they are printed", 'o'},
             {"no-values", {}, "Go by names and shapes alone"},
             {"force", {}, "Replace an existing output", 'f'},
             {"no-sync", {}, "Do not wait for the disk"}}},
           edit_flags(),
           common_flags()},
          "tensorgraft match timm.safetensors hf-model/ -o port.rules",
          match};
}

}  // namespace tensorgraft::cli
