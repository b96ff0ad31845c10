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
  void publish(const std::vector<StagedFile>& staged_files) const;
  void discard(const std::vector<StagedFile>& staged_files) const;
  void remove(const std::vector<std::string>& files) const;
  /// Removes the prefix, and what any writer has left unfinished of these files.
  void sweep(const std::vector<std::string>& files) const;

  // For small objects within the prefix.

  void put_note(const std::string& name, const std::string& text) const;
  void remove_note(const std::string& name) const;

 private:
  std::string url_of(const Path& path) const;
  std::vector<std::string> urls_of(const std::vector<std::string>& files) const;
  std::vector<StagedObject> objects_of(const std::vector<StagedFile>& staged_files) const;
  /// Calls the store, after which all that was known of it is out of date.
  void change(const std::function<void(Store&)>& call) const;

  Path prefix_;
};

}  // namespace tensorgraft
