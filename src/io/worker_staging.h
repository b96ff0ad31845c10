#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "io/output.h"

namespace tensorgraft {

/// Where the workers of a cluster leave the files of one output, for the driver's Output to adopt.
/// Every attempt makes a staged file of its own, so attempts may overlap. The files outlast a job
/// that fails, and go with the next commit.
class WorkerStaging {
 public:
  WorkerStaging(const Path& directory, const std::string& name);

  /// Stages `file`, whose bytes `fill` writes, and returns the ticket of its StagedFile.
  std::string write(const std::string& file, std::uint64_t size, const OutputOptions& options,
                    const std::function<void(Sink&)>& fill) const;
  bool holds(const StagedFile& staged, std::uint64_t size) const;

  /// Stores a small text about a file, for a later run to read. It replaces an earlier one in one
  /// step.
  void put_note(const std::string& file, const std::string& text) const;
  Path note_of(const std::string& file) const;

  const Path& folder() const { return folder_; }

  // These two are only for a disk.

  Path path_of(const StagedFile& staged) const;
  void clear() const;

 private:
  std::string write_locally(std::uint64_t size, bool sync,
                            const std::function<void(Sink&)>& fill) const;

  Path folder_;
};

}  // namespace tensorgraft
