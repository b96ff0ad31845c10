#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/cluster.h"
#include "formats/writer.h"
#include "io/output.h"

namespace tensorgraft {

/// Writes the files of a plan, whole or not at all: to a disk or a store, in this process or on a
/// cluster. Of the options it uses `force`, `sync`, `dry_run`, `job` and `accept`.
class OutputRunner {
 public:
  /// Locks the destination, and only then calls `make_plan`, which may look at the files there.
  /// Throws already_exists when the plan would replace files without `force`. From here on, a
  /// change to those files by another program makes run() fail.
  OutputRunner(Destination destination, SaveOptions options,
               const std::function<WritePlan()>& make_plan);

  /// The caller may still add segments and notes, but no files.
  WritePlan& plan() { return plan_; }

  /// Writes and commits, by the workers unless `cluster` is null. The result lacks the format and
  /// the number of tensors.
  SaveResult run(const Cluster* cluster);

 private:
  Overflows write_files(const Cluster* cluster, SaveResult& result);
  void write_here(const OutputFile& file, Engine& engine, Overflows& overflows);
  void write_pointer(const OutputFile& file, const std::function<void()>& allow_cancelling);

  Destination destination_;
  SaveOptions options_;
  /// Null in a dry run.
  std::unique_ptr<Output> output_;
  WritePlan plan_;
  /// The files that the output replaces, index first.
  std::vector<std::string> old_files_;
};

}  // namespace tensorgraft
