#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "cli/command.h"
#include "engine/cluster.h"
#include "io/opened_files.h"

// `--ray`. A worker runs the driver's own command line, in silence, up to where it would write.
// So every flag that shapes the plan works on a cluster too.

namespace tensorgraft::cli {

/// From the address, and the identity of the request.
using Connect = std::function<Cluster(const std::string&, const std::string&)>;

/// What a worker's command throws in place of writing.
struct Rehearsal {
  TaskRunner runner;
  std::string identity;
};

/// The part that the command on this thread plays, while one lives.
class Part {
 public:
  /// Without `connect`, that of a worker.
  Part(const Arguments& arguments, const Connect* connect);
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;
  ~Part();

  static bool is_worker();
  /// Call once the inputs are open. On a worker this throws a Rehearsal of `tasks()`.
  /// Empty without --ray.
  static std::optional<Cluster> cluster(const std::function<TaskRunner()>& tasks);

 private:
  std::string identity() const;

  const Arguments& arguments_;
  const Connect* connect_;
  OpenedFiles opened_;
};

inline const Flag ray_flag{
    "ray", {"ADDRESS"}, "Spread the work over a Ray cluster, such as auto or ray://head:10001"};

}  // namespace tensorgraft::cli
