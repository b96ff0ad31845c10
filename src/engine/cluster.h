#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tensorgraft/error.h"
#include "tensorgraft/job.h"

// A job on many machines. Lazy tensors hold open files and cannot be sent, so the driver and each
// worker make the same PlannedJob from the same request. A task names one part of that plan.

namespace tensorgraft {

struct ClusterTask {
  std::string message;
  /// The bytes that the task handles, for progress.
  std::uint64_t bytes;
};

/// The driver's connection to the workers.
struct Cluster {
  /// A digest of the request and of the files that planning opened.
  std::string identity;
  /// Returns the tasks' answers in order. A task may run twice, even at the same time.
  std::function<std::vector<std::string>(const std::vector<ClusterTask>&, const JobOptions&)> run;
};

/// Carries out the task with this message in a worker, and returns its answer.
using TaskRunner = std::function<std::string(const std::string& message)>;

/// A job that has been planned and audited, and has written nothing yet. It owns its inputs.
template <typename Result>
struct PlannedJob {
  /// Does the job as the driver of the cluster, or in this process when the cluster is null.
  std::function<Result(const Cluster*)> run;
  /// What a worker calls in place of run().
  std::function<TaskRunner()> task_runner;
};

inline Error worker_disagrees() {
  return {ErrorKind::data_loss,
          "a worker came to another plan than the driver. A file has changed, or the two see "
          "different files or run different versions of tensorgraft"};
}

}  // namespace tensorgraft
