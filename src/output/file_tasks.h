#pragma once

#include <string>
#include <vector>

#include "engine/cluster.h"
#include "output/save.h"

// Writing on a cluster: each file that holds tensors is a task, and the driver writes the rest.

namespace tensorgraft {

/// save(), as the driver of `cluster` unless that is null.
SaveResult save(const Checkpoint& checkpoint, const std::string& path, const SaveOptions& options,
                const Cluster* cluster);
/// The same call, as a worker.
TaskRunner save_tasks(const Checkpoint& checkpoint, const std::string& path,
                      const SaveOptions& options);

/// write_files(), by the workers. Skips the files that an earlier run of this job has finished.
Overflows write_on_cluster(const WritePlan& plan, const Destination& destination, Output& output,
                           const SaveOptions& options, const Cluster& cluster,
                           std::vector<std::string>& notes);
/// A worker's part in that. `basis` is what the plan refers to.
TaskRunner file_tasks(WritePlan plan, const Destination& destination, const SaveOptions& options,
                      std::shared_ptr<const void> basis);

}  // namespace tensorgraft
