#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embeddings/read/version_reader.h"

namespace tensorgraft::embeddings {

/// A complete version, or the live one for "", even if another goes live and this one is pruned
/// while it is being opened.
std::shared_ptr<const VersionReader> open_version(VersionStore& store, const std::string& version);

Error no_such_table(const std::string& version, std::span<const TableInfo> tables,
                    std::string_view name);

/// What a Reader does on one version, for one call.
class Lookups {
 public:
  /// With `must_be_live`, its first request also asks whether the version is live.
  Lookups(const VersionReader& version, redis::Client& client, bool must_be_live)
      : version_(version), client_(client), must_be_live_(must_be_live) {}

  Rows by_ids(std::string_view name, const RowIds& ids);
  Rows by_tokens(std::string_view name, const RowIds& tokens);
  std::vector<DenseTensor> dense();
  /// Checks that the version is still there, and live if it must be, without reading a row.
  void confirm() { fetch(0, {}); }

  /// Whether the version had to be live and was not. The results are then incomplete.
  bool is_outdated() const { return !is_live_; }

 private:
  std::size_t table_id(std::string_view name) const;
  Rows fetch(std::size_t table, const RowIds& ids);

  const VersionReader& version_;
  redis::Client& client_;
  bool must_be_live_;
  bool is_live_ = true;
};

}  // namespace tensorgraft::embeddings
