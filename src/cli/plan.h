#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/terminal.h"
#include "engine/cluster.h"

namespace tensorgraft::cli {

/// What a command has decided to write and to say. Making a plan prints nothing and changes no
/// file, so every worker of a cluster can make the driver's plan too.
struct CommandPlan {
  /// For stdout, before the write.
  std::string preview{};
  /// For stderr, before the write.
  std::vector<std::string> notes{};
  /// The write, whose result is the text for stdout. Its functions are null when there is none.
  PlannedJob<std::string> job{};
  /// An error to print at the end. May be empty.
  std::string objection{};
  ExitCode exit_code = exit_done;
};

/// The same job as a CommandPlan holds it: it prints its result's notes, and returns
/// `render(result)`.
template <typename Result, typename Render>
PlannedJob<std::string> with_rendering(PlannedJob<Result> job, Render render) {
  return {[run = std::move(job.run), render = std::move(render)](const Cluster* cluster) {
            const Result result = run(cluster);
            print_notes(result.notes);
            return render(result);
          },
          std::move(job.task_runner)};
}

/// Makes the connection to the cluster at `address`, for a job with this Cluster::identity.
using Connect = std::function<Cluster(const std::string& address, const std::string& identity)>;

/// Runs a command that makes a plan: recovers from an interrupted write to its output, plans, and
/// carries the plan out, on a cluster if --ray is given.
ExitCode run_planned(const Command& command, const Arguments& arguments, const Connect& connect);

/// The command's plan, and the Cluster::identity of its job.
std::pair<CommandPlan, std::string> plan_for_cluster(const Command& command,
                                                     const Arguments& arguments);

}  // namespace tensorgraft::cli
