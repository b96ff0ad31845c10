#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/url.h"
#include "io/file_system.h"
#include "io/remote/remote_source.h"

namespace tensorgraft {

/// A store as one open() or save() sees it. It keeps the credentials of the URL that it was made
/// for, so that paths need hold none, and it asks the store nothing twice.
/// Files are written through an Output, not through this.
class RemoteFiles final : public FileSystem {
 public:
  explicit RemoteFiles(SplitUrl named) : named_(std::move(named)) {}

  /// What the Store calls a path.
  std::string url_of(const std::string& path) const { return named_.completed(path); }
  ObjectInfo info(const std::string& path);
  /// Drops all cached answers. Call it after a change to the store.
  void forget();

  bool is_remote() const override { return true; }
  FileType type(const std::string& path) override { return info(path).type; }
  std::vector<std::string> list(const std::string& path) override;
  SourcePtr open(const std::string& path) override { return source(path); }
  void prepare(const std::vector<std::string>& paths) override;

  std::unique_ptr<Sink> create(const std::string& path, std::uint64_t size) override;
  bool make_directory(const std::string& path) override;
  void rename(const std::string& from, const std::string& to) override;
  bool remove(const std::string& path) override;
  void sync_directory(const std::string& path) override;
  FileLock try_lock(const std::string& path) override;
  std::optional<std::uint64_t> free_space(const std::string& directory) override;

 private:
  std::optional<ObjectInfo> known(const std::string& path) const;
  const std::optional<Listing>& listing(const std::string& directory);
  std::shared_ptr<const RemoteSource> source(const std::string& path);

  SplitUrl named_;
  std::shared_ptr<RecentBytes> recent_ = std::make_shared<RecentBytes>();

  std::recursive_mutex mutex_;
  std::map<std::string, ObjectInfo> infos_;
  std::map<std::string, std::optional<Listing>> listings_;
  /// For each directory, how many of its names have been looked up one by one.
  std::map<std::string, int> look_ups_;
  std::map<std::string, std::shared_ptr<const RemoteSource>> sources_;
};

}  // namespace tensorgraft
