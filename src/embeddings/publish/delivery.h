#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "embeddings/publish/row_work.h"

namespace tensorgraft::embeddings {

/// Ends the delivery of a delta whose base turns out not to have the rows that it was to share.
/// The delta has been removed.
struct BaseIsDamaged {
  std::string cause;
};

/// The steps of an export that write: from the claim of a registered version to its switch.
struct Delivery {
  VersionStore& store;
  const Manifest& manifest;
  /// Null unless the version shares rows.
  const Manifest* base;
  RowWork& work;
  const ServerHealth& health;
  const ExportOptions& options;

  /// Returns the number of rows written. `approve` may throw to refuse the switch. After an error
  /// the version is unfinished, unless the error says that it may be live.
  std::uint64_t run(bool is_resumed, const std::function<void(const History&)>& approve) const;

 private:
  bool has_stray_ids() const;
  std::uint64_t rewrite(const Claim& claim) const;
  void complete(Claim& claim) const;
  void require_nothing_lost() const;
};

}  // namespace tensorgraft::embeddings
