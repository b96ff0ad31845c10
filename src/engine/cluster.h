#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tensorgraft/error.h"
#include "tensorgraft/job.h"

// A job on many machines. Lazy tensors never travel: each worker makes the same plan as the driver,
// from the same request, and a task only says which part of it to carry out.

namespace tensorgraft {

struct ClusterTask {
  std::string message;
  /// For progress.
  std::uint64_t bytes;
};

/// The driver's way to the workers.
struct Cluster {
  /// Tells the request, with the files that it has read, from any other.
  std::string identity;
  /// Returns the answers in order. A task may run twice, even at the same time.
  std::function<std::vector<std::string>(const std::vector<ClusterTask>&, const JobOptions&)> run;
};

/// A worker's plan, which answers messages.
using TaskRunner = std::function<std::string(const std::string& message)>;

inline Error worker_disagrees() {
  return {ErrorKind::data_loss,
          "a worker came to another plan than the driver. A file has changed, or the two see "
          "different files or run different versions of tensorgraft"};
}

}  // namespace tensorgraft
