#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "embeddings/store/store.h"

namespace tensorgraft::embeddings {

/// The version that `--resume` goes on with, as it was begun. Empty when there is none to go on
/// with. Throws unless it was begun from what `wanted` describes.
std::optional<Manifest> find_resumable(VersionStore& store, const Manifest& wanted);

/// Throws already_exists, saying what to do, when the name is taken.
void require_unused(VersionStore& store, const std::string& version);

/// Names, dates and registers a new version. Its name is the Unix time unless it has one.
void register_version(VersionStore& store, Manifest& manifest);

/// The right to write one registered version. Taking it ends any earlier export's.
class Claim {
 public:
  Claim(VersionStore& store, const Manifest& manifest, bool resumed);
  /// For a worker of the export that has the claim with this token.
  static Claim shared(VersionStore& store, const Manifest& manifest, std::string token);

  const std::string& token() const { return token_; }

  /// Until the version expires. Throws when it has.
  std::optional<std::chrono::milliseconds> time_left() const;
  /// Throws when the claim is lost. Any thread may call it, with its own client.
  void require_held(redis::Client& client) const;
  /// Writes the manifest, makes the version live, and gives up the claim.
  void publish();

 private:
  Claim(VersionStore& store, const Manifest& manifest);

  VersionStore& store_;
  const Manifest& manifest_;
  std::string key_;
  std::string token_;
  /// By our own steady clock, so that no two machines need agree on the time.
  std::optional<redis::Clock::time_point> expiry_;
};

}  // namespace tensorgraft::embeddings
