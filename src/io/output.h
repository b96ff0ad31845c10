#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "io/path.h"
#include "io/staging.h"
#include "tensorgraft/error.h"

namespace tensorgraft {

struct OutputOptions {
  bool sync = true;
  /// The job's budget, of which an upload takes half.
  std::uint64_t max_memory = 0;
};

/// A file of an output that is uploaded, or written, but not yet visible.
struct StagedFile {
  std::string file;
  /// What any process needs to publish it: the id of an upload, or the name of a staged file.
  std::string ticket;
};

/// The error of a commit that finds a guarded file changed.
Error changed_during_write(const std::string& file);

/// The files of one output, on a disk or in a store. No reader sees any before commit(), or ever a
/// mixture of old and new. Whatever is not committed is removed again.
class Output {
 public:
  /// `name` tells outputs in one directory apart. Recovers a commit that was cut short: on a disk
  /// it is undone unless the new index is in place, and in a store it is completed.
  static std::unique_ptr<Output> begin(const Path& directory, const std::string& name,
                                       const OutputOptions& options);
  /// Completes such a commit, for one of Staging::interrupted_in(), and tells whether it could.
  static bool complete(const Path& interrupted);

  Output() = default;
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  virtual ~Output() = default;

  /// Whether begin() found such a commit.
  virtual bool recovered() const = 0;
  /// The caller closes the sink before commit().
  virtual std::unique_ptr<Sink> create(const std::string& file, std::uint64_t size,
                                       Stage stage) = 0;
  /// create(), for a small file whose content is known.
  void write(const std::string& file, std::string_view content, Stage stage, bool sync);
  /// Makes `file` a hard link to `source`. A store cannot.
  virtual void link(const std::string& file, const Source& source, Stage stage);
  /// Takes in a file from this output's WorkerStaging.
  virtual void adopt(const StagedFile& staged, Stage stage) = 0;
  /// See Staging. Call it before reading a pointer that is to be replaced.
  virtual bool try_lock_pointer() = 0;
  /// Makes commit() refuse if another program writes one of these files from now on.
  virtual void guard(const std::vector<std::string>& old_files) = 0;
  /// See Staging. A store has no permissions.
  virtual void restrict(const PermissionLimit& /*limit*/) {}
  /// `old_files`, index first, are those of the checkpoint being replaced.
  virtual void commit(const std::vector<std::string>& old_files) = 0;
};

}  // namespace tensorgraft
