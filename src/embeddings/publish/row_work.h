#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "embeddings/delta/changes.h"
#include "embeddings/publish/health.h"
#include "embeddings/read/client_pool.h"
#include "embeddings/store/claim.h"

namespace tensorgraft::embeddings {

/// The steps of an export that touch rows.
class RowWork {
 public:
  RowWork() = default;
  RowWork(const RowWork&) = delete;
  RowWork& operator=(const RowWork&) = delete;
  virtual ~RowWork() = default;

  /// How many keys of the rows the server lacks, those of shared rows included.
  virtual std::uint64_t count_missing() = 0;
  /// The size of the rows that are missing or different. A later write() skips the batches that
  /// have neither.
  virtual std::uint64_t count_unwritten() = 0;
  /// Returns the number of rows written, without vocabularies and dense tensors. Throws data_loss
  /// if the source is no longer as survey() found it.
  virtual std::uint64_t write(const Claim& claim, const ServerHealth& health) = 0;
  /// Throws data_loss when a row that is read back differs from the source's. Reads a sample,
  /// unless `all` or ExportOptions::verify is set.
  virtual void read_back(bool all) = 0;
  /// Whether a connection broke, after which the server may have silently lost rows.
  virtual bool was_disturbed() const = 0;
};

/// Throws data_loss unless `checksums`, of the rows that were written, are the manifest's.
void require_checksums(const Manifest& manifest, std::span<const std::uint32_t> checksums);

/// Does the steps in this process, for all rows or for one range of them.
class LocalRowWork final : public RowWork {
 public:
  LocalRowWork(std::span<const SourceTable> tables, const Manifest& manifest,
               const Changes& changes, VersionStore& store, const ExportOptions& options,
               std::optional<RowRange> range = {});

  std::uint64_t count_missing() override;
  std::uint64_t count_unwritten() override;
  std::uint64_t write(const Claim& claim, const ServerHealth& health) override;
  void read_back(bool all) override;
  bool was_disturbed() const override { return clients_.was_disturbed(); }

  /// The range's contribution to its table's checksum, as write() computed it, for the driver to
  /// compare. A range cannot be verified against the stored checksums, which cover more rows.
  std::uint32_t checksum_of_range() const { return range_ ? checksums_[range_->table] : 0; }

 private:
  RowScan new_scan() const { return {tables_, manifest_.tables, options_.job, range_}; }

  std::span<const SourceTable> tables_;
  const Manifest& manifest_;
  const Changes& changes_;
  VersionStore& store_;
  const ExportOptions& options_;
  std::optional<RowRange> range_;
  ClientPool clients_;
  /// For each batch, whether the server has all its rows. Empty until count_unwritten() has run.
  std::vector<char> present_;
  std::vector<std::uint32_t> checksums_;
};

}  // namespace tensorgraft::embeddings
