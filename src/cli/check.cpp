#include <algorithm>

#include "cli/commands.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "formats/stored_values.h"
#include "tensorgraft/diff.h"
#include "tensorgraft/verify.h"

namespace tensorgraft::cli {
namespace {

ExitCode verify(const Arguments& arguments) {
  const VerifyOptions options{arguments.has("values"), job_of(arguments)};
  const std::vector<Verification> results = tensorgraft::verify(arguments.operands, options);
  print_result(render_verifications(results, rendering_of(arguments)));
  ExitCode code = exit_done;
  for (const Verification& result : results) {
    if (!result.examined) print_error(result.problems.front().what());
    if (!result.problems.empty())
      code = std::max(code, result.examined ? exit_negative : exit_trouble);
  }
  return code;
}

ExitCode diff(const Arguments& arguments) {
  const DiffOptions options{real_value_of(arguments.one("atol").value_or("0"), "atol"),
                            real_value_of(arguments.one("rtol").value_or("0"), "rtol"),
                            job_of(arguments)};
  const Checkpoint a =
      apply_edits(with_stored_values(open(arguments.operands[0])), edits_of(arguments));
  const Checkpoint b = with_stored_values(open(arguments.operands[1]));
  const Diff result = tensorgraft::diff(a, b, options);
  print_result(result.render(rendering_of(arguments)));
  for (const auto* notes : {&a.traits().notes, &b.traits().notes, &result.notes})
    print_notes(*notes);
  return result.equal() ? exit_done : exit_negative;
}

}  // namespace

Command verify_command() {
  return {"verify",
          "Read checkpoints in full and list every problem",
          {"PATH", "[PATH...]"},
          {{"Options", {{"values", {}, "Count NaN and Inf as problems too"}}}, common_flags()},
          "tensorgraft verify run/step_* --values",
          verify};
}

Command diff_command() {
  return {"diff",
          "Compare the tensors of A, after the edits, with those of B",
          {"A", "B"},
          {{"Options",
            {{"atol", {"X"}, "Values may be this far apart (default: 0)"},
             {"rtol", {"X"}, "And further by this share of B's value (default: 0)"}}},
           edit_flags(),
           common_flags()},
          "tensorgraft diff model.pt model.safetensors --unwrap --cast bf16",
          diff};
}

}  // namespace tensorgraft::cli
