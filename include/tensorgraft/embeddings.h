#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/audit.h"
#include "tensorgraft/checkpoint.h"
#include "tensorgraft/embedding_tables.h"
#include "tensorgraft/job.h"

/// Embedding tables, and their versions in Redis. docs/embeddings.md gives the layout.
/// A URL is `redis://[user:password@]host[:port][/database]`, or `rediss://` for TLS.
/// An empty version means the live one, unless said otherwise.
namespace tensorgraft::embeddings {

enum class KeyLayout : std::uint8_t {
  rows,    ///< A key for each row.
  blocks,  ///< A key for about 64 KiB of rows. Key-value tables keep `rows`.
};


std::string_view name_of(KeyLayout layout);
/// Throws invalid_argument.
KeyLayout parse_layout(std::string_view name);

struct RedisOptions {
  std::string prefix = "tg";
  /// Unless the URL has one. Empty: $TENSORGRAFT_REDIS_PASSWORD, else $REDISCLI_AUTH.
  std::string password{};
  /// PEM files: the authorities to trust instead of the system's, and the client's own identity.
  std::string ca_file{};
  std::string cert_file{};
  std::string key_file{};
  /// How long a server may be silent, away or asking us to try again.
  std::chrono::milliseconds timeout = std::chrono::seconds(20);
};

/// An exported table. Its table id is its place in the list that holds it.
struct TableInfo {
  std::string name;
  DType dtype;
  std::int64_t rows;
  std::int64_t dim;
  /// Empty for a key-value table.
  std::optional<Strategy> strategy;
};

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
  /// For files: replace existing ones, and flush to the disk.
  bool force = false;
  bool sync = true;
  JobOptions job{};
  /// The checks to close, each as `KIND` or `KIND=GLOB`.
  std::vector<std::string> accept{};
};

struct ExportResult {
  /// Without user and password.
  std::string destination;
  /// Empty for a folder.
  std::string version;
  std::vector<TableInfo> tables;
  /// Fewer than all when the export was resumed.
  std::uint64_t rows_written = 0;
  std::vector<std::string> notes;
  /// Empty, since an open check is thrown as a CheckError.
  std::vector<Check> checks{};
};

/// Writes to a Redis URL, where the version goes live only once it is whole, or to a folder of
/// .npy files. Checks the source's checksums first, and refuses a cast that overflows.
/// Throws CheckError while a check is open, as for NaN, or for a table that the live version has
/// and the new one lacks.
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
  /// It is complete, but was rolled back or never went live. Only its name makes it live.
  bool rejected = false;
};

/// Oldest first.
std::vector<Version> versions(const std::string& url, const RedisOptions& redis = {});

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
};

/// Removes versions, never the live one, and returns their names. Works on a full server.
std::vector<std::string> prune(const std::string& url, const PruneOptions& options = {});

struct VerifyOptions {
  RedisOptions redis{};
  std::string version{};
  /// Which of the version's tables. Empty: all.
  std::vector<std::string> globs{};
  JobOptions job{};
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

/// Reads one version, whatever goes live later. Copies share a connection, on which threads take
/// turns; a forked child makes its own.
class Reader {
 public:
  explicit Reader(const std::string& url, const std::string& version = "",
                  const RedisOptions& redis = {});

  const std::string& version() const;
  const std::vector<TableInfo>& tables() const;
  /// Throws not_found, with the nearest names.
  const TableInfo& table(std::string_view name) const;

  /// Fills `out`, of exactly a row for each id, and tells which ids the table has. The others get
  /// zeros. Throws not_found once the version is gone, even if another has taken its name, and
  /// data_loss when a row is known to be lost.
  std::vector<bool> lookup(std::string_view name, std::span<const std::int64_t> ids,
                           std::span<std::byte> out) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tensorgraft::embeddings
