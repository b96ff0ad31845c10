#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/local/permissions.h"
#include "io/path.h"

namespace tensorgraft {

/// The files of the output NAME are staged in `.NAME` plus this, on a disk and in a store.
inline constexpr std::string_view staging_suffix = ".tensorgraft";
/// An output's name is cut to this, to leave room for a suffix within a file name's 255 bytes.
inline constexpr std::size_t longest_staging_name = 200;

/// When a file of an output moves into place.
enum class Stage : char {
  data = 'd',
  index = 'i',    ///< What a reader opens first. While it is away, the checkpoint is closed.
  pointer = 'p',  ///< Shared with other checkpoints, so it is replaced last, in one step.
};

/// What to do with a commit that a crash cut short before its index was in place.
enum class Recovery : std::uint8_t {
  undo,  ///< So that repeating a write in place does not apply its edits twice.
  complete,
};

/// The directories that `mkdir -p` would try to make, outermost first.
std::vector<Path> missing_directories(const Path& directory);

/// Removes a directory and the files directly in it, as far as it can.
void remove_flat_directory(const Path& directory);

/// Builds the files of one output in a hidden directory beside it, then commits them so that
/// no reader opens a mixture. Whatever is not committed is removed again.
class Staging {
 public:
  /// `name` tells outputs in one directory apart. Makes missing directories, shuts out other
  /// writers, and clears up after a killed one.
  Staging(Path directory, const std::string& name, bool sync, Recovery recovery = Recovery::undo);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Whether it found a commit that was cut short, and undid or completed that.
  bool recovered() const { return recovered_; }

  /// Keeps the permissions of the new files within `limit`, while staged and once committed.
  void restrict(PermissionLimit limit);

  /// The caller closes the sink before commit().
  std::unique_ptr<Sink> create(const std::string& file, std::uint64_t size, Stage stage);
  void link(const std::string& file, const Source& source, Stage stage);
  /// Moves in a finished file of the same file system.
  void adopt(const std::string& file, const Path& from, Stage stage);

  /// Shuts out the other outputs of the directory from a file of Stage::pointer, until this one is
  /// destroyed. False while another has it.
  bool try_lock_pointer();

  /// `old_files`, index first, are those of the checkpoint being replaced. The new files take their
  /// permissions. After an error they are back in place, unless it says otherwise.
  void commit(const std::vector<std::string>& old_files);

  /// The staging directories in `directory` that hold an unfinished commit.
  static std::vector<Path> interrupted_in(const Path& directory);
  /// Recovers the commit in one of those. False when its writer is alive, and at work on it.
  static bool complete(const Path& staging_directory, Recovery recovery = Recovery::complete);

 private:
  std::string staged_path(const std::string& file) const;
  void lock();
  void make_directories();
  void keep_permissions(const std::vector<std::string>& old_files) const;
  void replace_files(const std::vector<std::string>& old_files);
  void clear();
  void release() noexcept;

  Path directory_;
  Path root_;
  bool sync_;
  FileLock lock_;
  FileLock pointer_lock_;
  std::vector<Path> made_directories_;
  std::vector<std::pair<Stage, std::string>> files_;
  PermissionLimit permission_limit_;
  bool recovered_ = false;
};

}  // namespace tensorgraft
