#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "embeddings/store/history.h"
#include "embeddings/store/store.h"

namespace tensorgraft::embeddings {

/// The manifest of the unfinished version that `--resume` continues, or empty if there is none.
/// Throws if that version was begun with other tables or settings than `wanted`.
std::optional<Manifest> find_resumable(VersionStore& store, const Manifest& wanted, bool is_delta);

/// Throws already_exists, saying what to do, when the name is taken.
void require_unused(VersionStore& store, const std::string& version);

/// Gives a new version its place in the order of exports, as that is now.
void begin_version(VersionStore& store, Manifest& manifest);

/// Dates and registers a new version. A version without a name is named after the Unix time.
void register_version(VersionStore& store, Manifest& manifest);

/// The exclusive right to write one registered version. Taking it revokes any earlier claim.
class Claim {
 public:
  Claim(VersionStore& store, const Manifest& manifest, bool resumed);
  /// Joins the claim that has this token, for a worker of the export that holds it.
  static Claim shared(VersionStore& store, const Manifest& manifest, std::string token);

  const std::string& token() const { return token_; }

  /// The time until the version expires, or empty without a TTL. Throws when it has expired.
  std::optional<std::chrono::milliseconds> time_left() const;
  /// The TTL to give the keys of its rows. Empty when they do not expire.
  std::optional<std::chrono::seconds> row_ttl() const;
  /// Throws when the claim is lost. Any thread may call it, with its own client.
  void require_held(redis::Client& client) const;
  /// Writes the manifest, which makes the version complete.
  void complete();
  /// Makes the complete version live, if `approve` does not throw, and gives up the claim.
  void publish(const std::function<void(const History&)>& approve);
  /// Marks the complete version as staged, and gives up the claim.
  void stage();
  /// After a failure, leaves the version unfinished, for `--resume` to go on with or for a prune to
  /// remove. Does nothing when the server does not answer at once.
  void abandon() const;

 private:
  Claim(VersionStore& store, const Manifest& manifest);

  void require_complete();
  void release();

  VersionStore& store_;
  const Manifest& manifest_;
  std::string key_;
  std::string token_;
  /// On this machine's steady clock, so that machines need not agree on the time.
  std::optional<redis::Clock::time_point> expiry_;
};

}  // namespace tensorgraft::embeddings
