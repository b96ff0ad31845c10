#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/audit.h"
#include "tensorgraft/checkpoint.h"
#include "tensorgraft/embedding_reader.h"
#include "tensorgraft/embedding_tables.h"
#include "tensorgraft/job.h"

/// Exporting embedding tables, and looking after their versions in Redis.
/// docs/reference/redis-layout.md gives the keys. An empty version means the live one, unless said
/// otherwise.
namespace tensorgraft::embeddings {

enum class KeyLayout : std::uint8_t {
  rows,    ///< A key for each row.
  blocks,  ///< A key for about 64 KiB of rows. Key-value tables keep `rows`.
};

std::string_view name_of(KeyLayout layout);
/// Throws invalid_argument.
KeyLayout parse_layout(std::string_view name);

struct ExportOptions {
  RedisOptions redis{};
  /// Empty: the Unix time or, with `resume`, the newest version if that is unfinished.
  std::string version{};
  KeyLayout layout = KeyLayout::rows;
  /// The version expires this long after its export began.
  std::optional<std::chrono::seconds> ttl{};
  /// Go on with an unfinished version, which must have been begun from equal tables.
  bool resume = false;
  /// Read every row back before publishing, rather than a sample.
  bool verify = false;
  /// Where to write EasyRec's embed_name_to_ids.txt.
  std::string ids_file{};
  /// Replace existing files, and write a new version even if the export is a repeat.
  bool force = false;
  /// Flush files to the disk.
  bool sync = true;
  JobOptions job{};
  /// The checks to close, each as `KIND` or `KIND=GLOB`.
  std::vector<std::string> accept{};
  /// Write only the rows that differ from the live version's, and share the others with it.
  bool delta = false;
  /// Leave the version for promote() to make live.
  bool stage = false;
  /// Read and check everything, and write nothing.
  bool dry_run = false;
  /// Recorded in place of the source's own step.
  std::optional<std::int64_t> step{};
  /// UTF-8, and at most 64 KiB in all.
  Metadata metadata{};
};

enum class ExportOutcome : std::uint8_t {
  exported,  ///< The version is live, or the folder is written.
  staged,
  repeated,  ///< An earlier export had the same source, so nothing was written.
  planned,   ///< It was a dry run.
};

std::string_view name_of(ExportOutcome outcome);

struct ExportResult {
  /// Without user and password.
  std::string destination;
  /// Empty for a folder, and for a dry run of a version without a name.
  std::string version;
  std::vector<TableInfo> tables;
  /// Of the tables. Fewer than all in a delta, or when the export was resumed. For a dry run, the
  /// rows that would be written.
  std::uint64_t rows_written = 0;
  std::vector<std::string> notes;
  /// Empty, since an open check is thrown as a CheckError.
  std::vector<Check> checks{};
  ExportOutcome outcome = ExportOutcome::exported;
  /// The version that a delta was compared with. Empty for a full export.
  std::string base{};
  std::vector<DenseInfo> dense{};
};

/// Writes to a Redis URL, where the version goes live only once it is whole, or to a folder of
/// .npy files. Checks the source's checksums first, and refuses a cast that overflows.
/// Throws CheckError while a check is open, as for NaN, or for a table that the live version has
/// and the new one lacks.
ExportResult export_source(ExportSource source, const std::string& destination,
                           const ExportOptions& options = {});
/// The same for tables alone.
ExportResult export_tables(std::vector<Table> tables, const std::string& destination,
                           const ExportOptions& options = {});

enum class VersionState : std::uint8_t {
  complete,    ///< It was published, and its manifest is there.
  unfinished,  ///< Its export is running, or can be resumed.
  expired,     ///< Its time ran out, or its removal was cut short.
};

std::string_view name_of(VersionState state);

struct Version {
  std::string name;
  VersionState state;
  bool live;
  std::chrono::sys_seconds created;
  /// Empty when it does not expire, or has.
  std::optional<std::chrono::seconds> time_left;
  KeyLayout layout;
  std::vector<TableInfo> tables;
  /// It is complete, but was rolled back, or its export ended just before the switch. Only its name
  /// makes it live.
  bool rejected = false;
  /// It is complete, and waits for promote().
  bool staged = false;
  /// The version that a delta was compared with, which may be gone. Empty for a full export.
  std::string base{};
  std::vector<DenseInfo> dense{};
  Provenance provenance{};
};

/// Oldest first. A version that is gone but for the rows that later ones share is not listed.
std::vector<Version> versions(const std::string& url, const RedisOptions& redis = {});

struct Status {
  /// Empty when no version is live.
  std::optional<Version> live;
  /// The time since its export, by this machine's clock.
  std::chrono::seconds age{};
  /// Empty when a whole version is live, and is no older than asked.
  std::vector<std::string> problems{};
};

/// Counts the keys of the live version. Throws only when the server cannot be asked.
Status status(const std::string& url, std::optional<std::chrono::seconds> max_age = {},
              const RedisOptions& redis = {});

struct PromoteOptions {
  RedisOptions redis{};
  /// Empty: the newest staged version, or the live one if that has been promoted already.
  std::string version{};
  /// The checks to close, each as `KIND` or `KIND=GLOB`.
  std::vector<std::string> accept{};
};

/// Makes a staged version live, after counting its keys, and returns its name. Throws data_loss
/// when it has lost keys, and CheckError as an export does when it cannot follow the live version.
std::string promote(const std::string& url, const PromoteOptions& options = {});

/// Makes `version` live, after counting its keys, and returns its name. Empty: the last complete
/// version that was live before, and not rolled back. Throws data_loss when it has lost keys.
std::string rollback(const std::string& url, const std::string& version = "",
                     const RedisOptions& redis = {});

struct PruneOptions {
  RedisOptions redis{};
  /// Empty: expired and failed versions, unfinished ones older than the live one, and complete ones
  /// beyond `keep`, which counts first the live one and those that rollbacks would go to.
  std::vector<std::string> versions{};
  unsigned keep = 2;
  bool dry_run = false;
  /// A version that was live within this time stays too, for the readers that still have it.
  std::chrono::seconds grace{};
};

/// Removes versions, never the live one, and returns their names. The rows that other versions
/// share stay until those are removed. Works on a full server.
std::vector<std::string> prune(const std::string& url, const PruneOptions& options = {});

struct VerifyOptions {
  RedisOptions redis{};
  std::string version{};
  /// Which of the version's tables and dense tensors. Empty: all.
  std::vector<std::string> globs{};
  JobOptions job{};
  /// What the export was told about its source, such as the widths of tables in side files.
  Selection selection{};
};

struct Verification {
  struct Problem {
    std::string table;
    std::string cause;
  };

  std::string version;
  std::uint64_t rows_compared = 0;
  /// Empty when Redis and the checkpoint agree.
  std::vector<Problem> problems;
};

/// Compares every row of a version with the checkpoint, cast and ordered as the export was.
Verification verify(const Checkpoint& checkpoint, const std::string& url,
                    const VerifyOptions& options = {});

}  // namespace tensorgraft::embeddings
