#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/path.h"

namespace tensorgraft::archive {

/// A file or a link in an archive.
struct Member {
  /// Makes the file, which errors will call `name`. Null for a link.
  std::function<SourcePtr(std::string name)> open{};
  /// Where a link leads, from the folder that it lies in.
  std::string target{};
};

/// An archive as a folder that can only be read, and that lies at the archive's own path. Nothing
/// outside the archive exists in it, so no name or link leads there.
class MemberFiles final : public FileSystem {
 public:
  MemberFiles(const Path& archive, const Source& file);

  /// A later member replaces one of the same name, as it would when the archive is unpacked. All
  /// must be added before the folder is used.
  void add(std::string_view name, Member member);
  /// Adds a second name for an earlier member.
  void add_hard_link(std::string_view name, std::string_view earlier);

  bool is_remote() const override { return is_remote_; }
  FileType type(const std::string& path) override;
  std::vector<std::string> list(const std::string& path) override;
  SourcePtr open(const std::string& path) override;

  std::unique_ptr<Sink> create(const std::string& path, std::uint64_t size) override;
  bool make_directory(const std::string& path) override;
  void rename(const std::string& from, const std::string& to) override;
  bool remove(const std::string& path) override;
  void sync_directory(const std::string& path) override;
  FileLock try_lock(const std::string& path) override;
  std::optional<std::uint64_t> free_space(const std::string& directory) override;

 private:
  /// The name in the archive that a path leads to, through any links. Empty if it leads outside.
  std::optional<std::string> resolve(std::string_view path) const;

  /// The archive's path as the user spelled it, and as an absolute path.
  std::vector<std::string> roots_;
  bool is_remote_;
  /// How much more memory the list of members may take.
  std::uint64_t index_bytes_left_;
  std::map<std::string, Member, std::less<>> members_;

  std::mutex mutex_;
  /// A file remembers how much of it has been checked or inflated, so each is made only once.
  std::map<const Member*, SourcePtr> opened_;
};

}  // namespace tensorgraft::archive
