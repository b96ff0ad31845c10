#include "tensorgraft/values.h"

#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/plan.h"
#include "output/save.h"
#include "render/conversion.h"
#include "tensorgraft/edit.h"

namespace tensorgraft::cli {
namespace {

ExitCode show(const Arguments& arguments) {
  const ShowOptions options{arguments.one("slice").value_or(""), arguments.has("all")};
  const std::string name = arguments.operands.size() > 1 ? arguments.operands[1] : "";
  const Checkpoint checkpoint = open(arguments.operands[0]);
  print_notes(checkpoint.traits().notes);
  print_result(
      render_values(checkpoint, name, rendering_of(arguments), options, job_of(arguments)));
  return exit_done;
}

ExitCode stats(const Arguments& arguments) {
  const Checkpoint checkpoint = open(arguments.operands[0]);
  print_result(render_statistics(checkpoint, rendering_of(arguments),
                                 std::span(arguments.operands).subspan(1), job_of(arguments)));
  print_notes(checkpoint.traits().notes);
  return exit_done;
}

CommandPlan average(const Arguments& arguments) {
  const SaveOptions options = save_options_of(arguments);
  const std::string output = required_output(arguments);
  std::vector<double> weights;
  if (const auto list = arguments.one("weights")) {
    for (const std::string_view word : split(*list, ','))
      weights.push_back(real_value_of(word, "weights"));
  }
  std::vector<Checkpoint> opened;
  std::vector<Checkpoint> inputs;
  for (const std::string& path : arguments.operands) {
    inputs.push_back(
        apply_edits(opened.emplace_back(open(path)), edits_of(arguments), Overflow::fail));
  }
  const Checkpoint mean = tensorgraft::average(inputs, weights, options.job);
  const auto render = [=, last = opened.back(),
                       rendering = rendering_of(arguments)](const SaveResult& result) {
    return render_conversion(last, mean, result, options.dry_run, rendering);
  };
  std::vector<std::string> notes;
  for (const Checkpoint& other : std::span(opened).first(opened.size() - 1))
    std::ranges::copy(other.traits().notes, std::back_inserter(notes));
  std::ranges::copy(mean.traits().notes, std::back_inserter(notes));
  return {.notes = std::move(notes),
          .job = with_rendering(plan_save(mean, output, options), render)};
}

}  // namespace

Command show_command() {
  return {"show",
          "Print a tensor, or the values that are not tensors, such as the epoch",
          {"PATH", "[NAME]"},
          {{"Options",
            {{"slice", {"SLICE"}, "Only this part, as in NumPy: 0:4,:"},
             {"all", {}, "Print the middle of a large tensor too"}}},
           common_flags()},
          "tensorgraft show run7/ dense/kernel --slice 0:4,:",
          show};
}

Command stats_command() {
  return {"stats",
          "Print the range, mean, deviation, zeros, NaN and Inf of each tensor",
          {"PATH", "[GLOB...]"},
          {common_flags()},
          "tensorgraft stats model.safetensors '*.mlp.*'",
          stats};
}

Command average_command() {
  return {"average",
          "Write the mean of checkpoints",
          {"SRC", "[SRC...]"},
          {{"Options",
            {{"output", {"DST"}, "Where to write the mean", 'o', /*required=*/true},
             {"weights", {"W,W,..."}, "One for each SRC (default: all alike)"}}},
           edit_flags(),
           output_flags(),
           common_flags()},
          "tensorgraft average step_800.pt step_900.pt step_1000.pt -o mean.pt",
          average};
}

}  // namespace tensorgraft::cli
