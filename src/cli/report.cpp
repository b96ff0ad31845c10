#include "render/report/report.h"

#include "base/format.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/terminal.h"

namespace tensorgraft::cli {
namespace {

ExitCode report(const Arguments& arguments) {
  const Path output(required_output(arguments));
  const Checkpoint checkpoint = open(arguments.operands[0]);
  std::optional<Checkpoint> other;
  if (arguments.operands.size() > 1) other = open(arguments.operands[1]);
  print_notes(checkpoint.traits().notes);
  if (other) print_notes(other->traits().notes);
  {
    const DeferredSignals signals;
    save_report(checkpoint, other, output, arguments.has("force"), !arguments.has("no-sync"),
                job_of(arguments));
  }
  print_result(arguments.has("json")
                   ? JsonWriter().begin_object().key("path").string(output.text()).end().finish()
                   : formatted("Wrote {}\n", printable(output.text())));
  return exit_done;
}

}  // namespace

Command report_command() {
  return {"report",
          "Write one HTML page to explore a checkpoint, or to compare two",
          {"PATH", "[OTHER]"},
          {{"Output",
            {{"output", {"FILE"}, "Where to write the page", 'o', /*required=*/true},
             {"force", {}, "Replace an existing output", 'f'},
             {"no-sync", {}, "Do not wait for the disk"}}},
           common_flags()},
          "tensorgraft report tuned.safetensors base.safetensors -o report.html",
          report};
}

}  // namespace tensorgraft::cli
