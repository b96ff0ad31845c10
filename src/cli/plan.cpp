#include "cli/plan.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/url.h"
#include "cli/options.h"
#include "formats/damaged.h"
#include "io/opened_files.h"
#include "kernels/sha256.h"

namespace tensorgraft::cli {
namespace {

/// These flags change no byte of the output, so a rerun with other values is still the same job.
constexpr std::array incidental_flags{"ray", "threads", "max-memory", "force", "json", "report"};

/// The checkpoint that the command saves, if any: its last operand DST, or the value of -o.
std::optional<std::string> saved_path(const Command& command, const Arguments& arguments) {
  if (command.operands.back() == "DST") return arguments.operands.back();
  return arguments.one("output");
}

/// This comes before the inputs are opened. The output may be one of them, and cannot be opened
/// while its commit is half done.
void recover(const std::string& output, const SaveOptions& options) {
  // In a store, looking costs requests, and only a write with --force can replace its input.
  if (options.dry_run || (is_url(output) && !options.force)) return;
  if (!is_url(output)) {
    if (undo_interrupted_save(output)) print_notes({{recovery_note}});
  } else if (complete_interrupted_save(output)) {
    // A store cannot roll back, and going on would edit a checkpoint in place twice.
    throw already_exists(
        "completed an earlier write here that was cut short, and did nothing else. If this was a "
        "repeat of that write, the output is ready; otherwise run the command again")
        .in_file(output);
  }
}

ExitCode carry_out(const CommandPlan& plan, const Cluster* cluster) {
  print_result(plan.preview);
  print_notes(plan.notes);
  if (plan.job.run) {
    const DeferredSignals signals;
    print_result(plan.job.run(cluster));
  }
  if (!plan.objection.empty()) print_error(plan.objection);
  return plan.exit_code;
}

}  // namespace

ExitCode run_planned(const Command& command, const Arguments& arguments, const Connect& connect) {
  const std::optional<std::string> address = arguments.one(ray_flag.name);
  if (address == "") throw invalid_argument("--ray takes an address, such as auto");
  if (const auto output = saved_path(command, arguments))
    recover(*output, save_options_of(arguments));
  if (!address) return carry_out(std::get<Planner>(command.action)(arguments), nullptr);
  const auto [plan, identity] = plan_for_cluster(command, arguments);
  const Cluster cluster = connect(*address, identity);
  return carry_out(plan, &cluster);
}

std::pair<CommandPlan, std::string> plan_for_cluster(const Command& command,
                                                     const Arguments& arguments) {
  const OpenedFiles opened;
  CommandPlan plan = std::get<Planner>(command.action)(arguments);
  Sha256 hash;
  const auto add = [&](const std::string& word) {
    hash.add(bytes_of(SplitUrl(word).shown + '\0'));
  };
  add(TENSORGRAFT_VERSION);
  add(opened.digest());
  std::ranges::for_each(arguments.operands, add);
  for (const auto& [name, values] : arguments.flags) {
    if (std::ranges::count(incidental_flags, name) > 0) continue;
    add(name);
    std::ranges::for_each(values, add);
  }
  return {std::move(plan), hash.hex()};
}

}  // namespace tensorgraft::cli
