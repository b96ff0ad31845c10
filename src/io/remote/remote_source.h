#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "io/remote/store.h"

namespace tensorgraft {

/// The latest small reads of some objects. An index is read in many small steps, and a request
/// for each would take far too long.
class RecentBytes {
 public:
  void add(std::uint64_t object, std::uint64_t offset, Bytes bytes);
  /// Fills as much of the start of `out` as it holds, and tells how much.
  std::size_t read(std::uint64_t object, std::uint64_t offset, MutableBytes out);
  /// The size of an earlier read that one at `offset` seems to continue, or 0.
  std::uint64_t run_before(std::uint64_t object, std::uint64_t offset);

 private:
  struct Run {
    std::uint64_t object;
    std::uint64_t offset;
    std::string bytes;
  };

  std::mutex mutex_;
  std::deque<Run> runs_;
  std::uint64_t bytes_ = 0;
};

/// One version of one object. A job's ReadAhead serves what it has foreseen; other reads go to the
/// store, in steps that grow while they follow each other.
class RemoteSource final : public Source {
 public:
  /// Unlike `name`, `url` may hold credentials.
  RemoteSource(std::string name, std::string url, ObjectInfo info,
               std::shared_ptr<RecentBytes> recent);
  ~RemoteSource() override;

  /// Whether the process has any open.
  static bool any();
  /// Fetches the first and last bytes of all at once: they tell a format, and often hold its index.
  static void fetch_ends(std::span<const RemoteSource* const> sources);

  std::unique_ptr<Request> fetch(std::uint64_t offset, std::uint64_t size) const;

  bool is_remote() const override { return true; }
  std::string version() const override { return info_.version; }
  void check_unchanged() const override;

 private:
  void read_inside(std::uint64_t offset, MutableBytes out) const override;
  void read_large(std::uint64_t offset, MutableBytes out) const;

  std::string url_;
  ObjectInfo info_;
  std::shared_ptr<RecentBytes> recent_;
  /// What `recent_` knows it by.
  std::uint64_t number_;
};

}  // namespace tensorgraft
