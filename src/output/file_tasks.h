#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/cluster.h"
#include "formats/writer.h"
#include "io/output.h"

// Writing on a cluster: each file that holds tensors is one task.

namespace tensorgraft {

/// Has the workers write `files`, and adds those to `output`. Skips, with a note, the files that an
/// earlier run of the same job has finished.
Overflows write_on_cluster(std::span<const OutputFile* const> files, const Destination& destination,
                           Output& output, const Cluster& cluster, const JobOptions& job,
                           std::vector<std::string>& notes);

/// The worker's side of write_on_cluster(). It keeps `inputs`, which the plan refers to, alive.
TaskRunner file_tasks(WritePlan plan, const Destination& destination, const SaveOptions& options,
                      std::shared_ptr<const void> inputs);

}  // namespace tensorgraft
