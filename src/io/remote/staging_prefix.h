#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "io/output.h"
#include "io/remote/store.h"

namespace tensorgraft {

/// The hidden prefix `.NAME.tensorgraft` beside an output in a store, and the Store's calls in
/// terms of the output's file names.
class StagingPrefix {
 public:
  StagingPrefix(const Path& directory, const std::string& name);
  explicit StagingPrefix(Path prefix) : prefix_(std::move(prefix)) {}

  const Path& path() const { return prefix_; }

  /// A sink that takes its bytes in order, and holds about `window_bytes` of them. Closing it
  /// hands over the ticket.
  std::unique_ptr<Sink> upload(const std::string& file, std::uint64_t size,
                               std::uint64_t window_bytes,
                               std::function<void(std::string)> take_ticket) const;
  bool holds(const StagedFile& staged) const;
  std::vector<UploadState> examine(const std::vector<ObjectChange>& changes) const;
  void publish(const std::vector<ObjectChange>& changes) const;
  void discard(const std::vector<ObjectChange>& changes) const;
  void remove(const std::vector<ObjectChange>& changes) const;
  /// Empties the prefix but for the journal, and discards what any writer has left unfinished of
  /// these files.
  void sweep(const std::vector<std::string>& files) const;

  /// The version of a file of the output. The answer is cached until the next change or refresh().
  ObjectVersion version_of(const std::string& file) const;
  void refresh() const;

  // For small objects within the prefix.

  void put_note(const std::string& name, const std::string& text) const;
  Path journal() const { return prefix_.child("journal"); }
  ObjectVersion journal_version() const { return version_of(journal_file()); }
  /// Throws already_exists when there is one.
  void create_journal(const std::string& bytes) const;
  /// Leaves alone a journal of another version, which is a later writer's.
  void remove_journal(const ObjectVersion& version) const;

 private:
  std::string journal_file() const { return prefix_.name() + "/" + journal().name(); }
  std::string url_of(const Path& path) const;
  std::vector<ObjectChange> with_urls(std::vector<ObjectChange> changes) const;
  /// Calls the store, after which all that was known of it is out of date.
  void change(const std::function<void(Store&)>& call) const;

  Path prefix_;
};

}  // namespace tensorgraft
