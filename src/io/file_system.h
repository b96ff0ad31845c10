#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/source.h"

namespace tensorgraft {

/// A stream is a pipe or a device. Opening one may wait for ever, so only one that the user has
/// named is read.
enum class FileType : std::uint8_t { missing, file, directory, stream };

/// Holds a lock until it is destroyed, or its process dies.
using FileLock = std::shared_ptr<const void>;

/// All that tensorgraft asks of the operating system. Failures are Errors that name the path.
class FileSystem {
 public:
  FileSystem() = default;
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;
  virtual ~FileSystem() = default;

  /// Whether every question costs a request.
  virtual bool is_remote() const { return false; }
  /// Follows links.
  virtual FileType type(const std::string& path) = 0;
  /// The names in a directory, sorted. Empty when there is no such directory.
  virtual std::vector<std::string> list(const std::string& path) = 0;
  virtual SourcePtr open(const std::string& path) = 0;
  /// A hint that these files are about to be opened.
  virtual void prepare(const std::vector<std::string>& /*paths*/) {}

  /// Makes or empties a file, and reserves `size` bytes for it.
  virtual std::unique_ptr<Sink> create(const std::string& path, std::uint64_t size) = 0;
  /// False when it was there already.
  virtual bool make_directory(const std::string& path) = 0;
  /// Replaces `to` in one step.
  virtual void rename(const std::string& from, const std::string& to) = 0;
  /// Removes a file or an empty directory, and tells whether it could.
  virtual bool remove(const std::string& path) = 0;
  /// Makes the renames in a directory durable.
  virtual void sync_directory(const std::string& path) = 0;
  /// Creates and locks the file. Null when another holder has it, or has just removed it.
  virtual FileLock try_lock(const std::string& path) = 0;
  /// Empty when the file system does not tell.
  virtual std::optional<std::uint64_t> free_space(const std::string& directory) = 0;
};

FileSystem& local_file_system();

}  // namespace tensorgraft
