#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "embeddings/manifest.h"
#include "redis/client.h"

namespace tensorgraft::embeddings {

/// Throws invalid_argument unless `version` can be part of a key.
void check_version_name(std::string_view version);

inline std::chrono::sys_seconds time_now() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

/// Whether an error says that a version is gone or damaged, and not that the server failed.
inline bool is_about_version(const Error& error) {
  return error.kind() == ErrorKind::not_found || error.kind() == ErrorKind::data_loss;
}

/// One prefix on one deployment, and the few keys that say what its versions are:
///
///     PREFIX:versions          a hash of each version's summary, from claim to removal
///     PREFIX:VERSION:claim     held by the export that may write the version
///     PREFIX:VERSION:running   there until that export ends, unless it is killed
///     PREFIX:VERSION:manifest  there while the version is whole
///     PREFIX:VERSION:staged    there while the version waits to be promoted
///     PREFIX:VERSION:replaced  the Unix time at which another version last went live in its place
///     PREFIX:current           the live version
///     PREFIX:history           the versions that were live before; see history.h
///
/// No step takes a lock, because a full server would refuse to store one just when it needs
/// pruning. Instead, publishing and pruning each write their own key and then read the other's, so
/// that in a race at least one of them sees the other and undoes its step.
class VersionStore {
 public:
  /// `on_wait` is called while the server keeps us waiting, and may throw.
  VersionStore(const std::string& url, const RedisOptions& options,
               std::function<void()> on_wait = {});

  redis::Client& client() { return client_; }
  const std::string& prefix() const { return prefix_; }

  std::string registry_key() const { return prefix_ + ":versions"; }
  std::string pointer_key() const { return prefix_ + ":current"; }
  std::string history_key() const { return prefix_ + ":history"; }
  std::string claim_key(std::string_view version) const { return key_of(version, "claim"); }
  std::string running_key(std::string_view version) const { return key_of(version, "running"); }
  std::string manifest_key(std::string_view version) const { return key_of(version, "manifest"); }
  std::string staged_key(std::string_view version) const { return key_of(version, "staged"); }
  std::string replaced_key(std::string_view version) const { return key_of(version, "replaced"); }

  std::optional<std::string> get(std::string_view key);
  bool exists(std::string_view key) { return client_.call({"EXISTS", key}).integer() > 0; }
  /// Empty when the key is not there, or does not expire.
  std::optional<std::chrono::milliseconds> time_left(std::string_view key);
  void set(std::string_view key, std::string_view value,
           std::optional<std::chrono::milliseconds> ttl = std::nullopt);
  void remove(std::string_view key) { client_.call({"DEL", key}); }

  /// The version that `PREFIX:current` names.
  std::optional<std::string> live() { return get(pointer_key()); }
  /// The same, but empty once a version that keeps its rows for deltas has outlived its TTL. No
  /// reader can open such a version, so it may be pruned although the pointer names it.
  std::optional<std::string> served();
  VersionState state_of(std::string_view version);
  /// Every version that was claimed and is not removed, oldest first. Their layers may be missing.
  std::vector<Manifest> registered();
  /// A version's entry in the registry, as text. Empty when it is not registered.
  std::optional<std::string> summary_text(std::string_view version);
  /// The manifest of a complete version, or of the live one for "". Throws not_found, saying why.
  std::string published_text(const std::string& version);
  /// Throws not_found, saying why, unless the version is complete.
  void require_published(const std::string& version) { published_text(version); }
  Manifest parse(std::string_view text) const;
  Error no_such_version(const std::string& version);

 private:
  std::string key_of(std::string_view version, std::string_view record) const;

  std::string prefix_;
  redis::Client client_;
};

}  // namespace tensorgraft::embeddings
