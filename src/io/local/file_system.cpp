#include "io/file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/errors.h"
#include "base/text.h"
#include "io/descriptor.h"
#include "io/local/sharing.h"
#include "io/local/source.h"

namespace tensorgraft {
namespace {

class LocalSink final : public Sink {
 public:
  LocalSink(const std::string& path, std::uint64_t size)
      : file_(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, path) {
    // Reserving makes the writes faster and a full disk fail early. Not every file system can.
    if (size > 0 && ::fallocate(file_.number(), 0, 0, static_cast<off_t>(size)) != 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
      throw system_error("write it", path);
    }
  }

  void write(std::uint64_t offset, Bytes bytes) override { file_.write(offset, bytes); }

  bool clone(std::uint64_t offset, const SourceRange& bytes) override {
    return clone_range(bytes, file_, offset);
  }

  void close(bool sync) override {
    if (sync) file_.sync();
    file_.close();
  }

 private:
  Descriptor file_;
};

class LocalFileSystem final : public FileSystem {
 public:
  FileType type(const std::string& path) override {
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0) {
      if (S_ISDIR(status.st_mode)) return FileType::directory;
      return S_ISREG(status.st_mode) ? FileType::file : FileType::stream;
    }
    if (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG) return FileType::missing;
    throw system_error("examine it", path);
  }

  std::vector<std::string> list(const std::string& path) override {
    const std::unique_ptr<DIR, int (*)(DIR*)> directory(::opendir(path.c_str()), ::closedir);
    if (!directory) {
      if (errno == ENOENT || errno == ENOTDIR) return {};
      throw system_error("list it", path);
    }
    std::vector<std::string> names;
    while (const dirent* entry = ::readdir(directory.get())) {
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
    std::ranges::sort(names);
    return names;
  }

  SourcePtr open(const std::string& path) override { return open_local_source(path); }

  std::unique_ptr<Sink> create(const std::string& path, std::uint64_t size) override {
    return std::make_unique<LocalSink>(path, size);
  }

  bool make_directory(const std::string& path) override {
    if (::mkdir(path.c_str(), 0777) == 0) return true;
    if (errno != EEXIST) throw system_error("make the directory", path);
    if (const FileType found = type(path); found == FileType::file || found == FileType::stream)
      throw io_error("it is a file, not a directory").in_file(path);
    return false;
  }

  void rename(const std::string& from, const std::string& to) override {
    for (const std::string& path : {from, to}) {
      struct stat status{};
      if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
        throw invalid_argument("it is no ordinary file, and is not replaced").in_file(path);
      }
    }
    if (::rename(from.c_str(), to.c_str()) != 0) throw system_error("move it into place", to);
  }

  bool remove(const std::string& path) override { return std::remove(path.c_str()) == 0; }

  void sync_directory(const std::string& path) override {
    Descriptor(path, O_RDONLY | O_DIRECTORY, path).sync();
  }

  FileLock try_lock(const std::string& path) override {
    auto file = std::make_shared<Descriptor>(path, O_RDWR | O_CREAT | O_NOFOLLOW, path);
    // Where the file system has no locks, writing is still better than refusing.
    if (::flock(file->number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return nullptr;
    struct stat held{};
    struct stat named{};
    const bool still_there = ::fstat(file->number(), &held) == 0 &&
                             ::stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
    return still_there ? file : nullptr;
  }

  std::optional<std::uint64_t> free_space(const std::string& directory) override {
    struct statvfs status{};
    if (::statvfs(directory.c_str(), &status) != 0 || status.f_blocks == 0) return std::nullopt;
    return (::geteuid() == 0 ? status.f_bfree : status.f_bavail) * status.f_frsize;
  }
};

}  // namespace

FileSystem& local_file_system() {
  static LocalFileSystem files;
  return files;
}

}  // namespace tensorgraft
