#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embeddings/store/store.h"

namespace tensorgraft::embeddings {

/// A switch is a change of the live version, by an export, a promotion or a rollback. The history
/// is the list of versions that have been live, less those that were rolled back, as read at one
/// moment.
///
/// `PREFIX:history` is a hash from the number of a switch to the whole list after it. HSETNX gives
/// each number to one process, so a switch is decided on a list that nobody has changed meanwhile.
/// That needs neither a script nor a transaction, which a user's ACL may forbid.
class History {
 public:
  explicit History(VersionStore& store);

  /// In the order in which they went live, so the live one is last. Some may have expired.
  const std::vector<Manifest>& versions() const { return versions_; }
  /// Null when there is none.
  const Manifest* live() const { return has_live_ ? &versions_.back() : nullptr; }
  /// The complete version that another process is making live, if any.
  const std::optional<Manifest>& pending() const { return pending_; }

  struct Switch {
    const Manifest& to;
    /// A rollback rejects all versions that began after its own.
    bool is_rollback;
    /// Is called before and after the switch. If it throws, the previous version stays live or is
    /// restored.
    std::function<void()> require_whole;
    /// May throw to refuse the switch. It is called again if another one gets in first.
    std::function<void(const History&)> approve = [](const History&) {};
  };

  /// Records the switch, and then moves the pointer.
  static void make_live(VersionStore& store, const Switch& change);

 private:
  void follow_pointer(const Manifest& live, const std::vector<Manifest>& registered);
  /// False when another process has recorded a switch since this history was read.
  bool record(VersionStore& store, const Switch& change) const;

  std::uint64_t number_ = 0;
  std::vector<Manifest> versions_;
  bool has_live_ = false;
  std::optional<Manifest> pending_;
};

}  // namespace tensorgraft::embeddings
