#include "cli/commands.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "edit/editor.h"
#include "render/conversion.h"
#include "tensorgraft/verify.h"

namespace tensorgraft::cli {
namespace {

ExitCode convert(const Arguments& arguments) {
  SaveOptions options = save_options_of(arguments);
  options.link = arguments.has("link");
  const std::string& output = arguments.operands[1];
  recover(output, options);
  const std::string& input = arguments.operands[0];
  const auto [source, problems, complete] =
      arguments.has("salvage") ? salvage(input, options.job) : Salvage{open(input), {}};
  Checkpoint edited = source;
  JoinedOrigins joined;
  if (const std::vector<Edit> edits = edits_of(arguments); !edits.empty()) {
    Editor editor(source);
    apply_edits(editor, edits, Overflow::report);
    joined = std::move(editor.joined_origins());
    edited = editor.finish();
  }
  print_notes(edited.traits().notes);
  const SaveResult result = write(edited, output, options);
  print_result(render_conversion(source, edited, result, options.dry_run, rendering_of(arguments),
                                 problems, joined));
  return complete ? exit_done : exit_negative;
}

}  // namespace

Command convert_command() {
  return {"convert",
          "Edit a checkpoint and write it, in the same format or another",
          {"SRC", "DST"},
          {{"Options",
            {{"salvage", {}, "Write what is intact of a damaged SRC, and list the rest"},
             {"link", {}, "For TensorFlow: hard-link the data files, and write only an index"}}},
           edit_flags(),
           output_flags(),
           common_flags()},
          "tensorgraft convert run7/ model.safetensors --drop-optimizer --cast bf16",
          convert};
}

}  // namespace tensorgraft::cli
