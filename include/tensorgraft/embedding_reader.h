#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/embedding_tables.h"

/// Looking rows up in Redis. A URL is `redis://[user:password@]host[:port][/database]`, or
/// `rediss://` for TLS.
namespace tensorgraft::embeddings {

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
  bool has_string_keys = false;
  bool has_vocabulary = false;
};

/// An exported dense tensor.
struct DenseInfo {
  std::string name;
  DType dtype;
  Shape shape;
};

using Metadata = std::map<std::string, std::string>;

/// Where a version came from.
struct Provenance {
  /// ExportSource::path. Empty when it is not known.
  std::string source{};
  std::optional<std::int64_t> step{};
  Metadata metadata{};
};

/// The answer to one lookup.
struct Rows {
  std::string version;
  DType dtype;
  std::int64_t dim;
  /// A row for each id or token.
  std::vector<std::byte> values;
  /// Which ids or tokens the table knows.
  std::vector<bool> found;
  /// Which have a row: those found, and unknown tokens if the model has one row for all of them.
  /// The others get zeros.
  std::vector<bool> has_row;
};

enum class Pooling : std::uint8_t { sum, mean };

/// Throws invalid_argument.
Pooling parse_pooling(std::string_view name);

struct PooledRows {
  /// A row for each bag.
  std::vector<float> values;
  /// How many rows each bag had.
  std::vector<std::int64_t> counts;
};

/// Sums or averages bags of rows, in float64. Bag `i` starts at `offsets[i]`, the first at 0, and
/// ends where the next starts. `weights` is empty or has one for each id, and a mean then divides
/// by their sum. An id without a row does not count, and a bag without rows gives zeros.
/// To leave padding out, clear its Rows::has_row.
PooledRows pool(const Rows& rows, std::span<const std::int64_t> offsets, Pooling pooling,
                std::span<const float> weights = {});

/// Each call reads wholly from one version. Copies share a connection, on which threads take turns;
/// a forked child makes its own.
///
/// A lookup throws not_found once the version is gone, even if another has taken its name, and
/// data_loss when a row is known to be lost.
class Reader {
 public:
  /// Reads `version`, or the one that is live now, whatever goes live later.
  explicit Reader(const std::string& url, const std::string& version = "",
                  const RedisOptions& redis = {});
  /// Reads the version that is live at each lookup.
  static Reader following(const std::string& url, const RedisOptions& redis = {});

  /// A reader that stays with the version that a lookup would read now, for calls that must agree.
  Reader snapshot() const;

  // These describe the version of the last lookup. A following reader keeps what they refer to for
  // its next 64 versions.

  const std::string& version() const;
  const Provenance& provenance() const;
  const std::vector<TableInfo>& tables() const;
  /// Throws not_found, with the nearest names.
  const TableInfo& table(std::string_view name) const;

  Rows lookup(std::string_view name, std::span<const std::int64_t> ids) const;
  /// For a table with string keys or with a vocabulary.
  Rows lookup(std::string_view name, std::span<const std::string> tokens) const;
  /// Fills `out`, of exactly a row for each id, and returns Rows::found. Throws invalid_argument if
  /// a following reader meets another dtype or width than table() had given.
  std::vector<bool> lookup(std::string_view name, std::span<const std::int64_t> ids,
                           std::span<std::byte> out) const;

  /// Fetches all dense tensors of the version into memory.
  std::vector<DenseTensor> dense() const;

 private:
  struct State;

  explicit Reader(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace tensorgraft::embeddings
