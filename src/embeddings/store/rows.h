#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "embeddings/store/store.h"

// The keys that hold rows: `PREFIX:VERSION:TABLE:ID`, or `PREFIX:VERSION:TABLE:bINDEX` for a block.

namespace tensorgraft::embeddings {

/// The keys of one table of one version. Each is identified by the number at its end.
class TableKeys {
 public:
  using Numbers = std::span<const std::int64_t>;

  TableKeys(const std::string& prefix, const Manifest& manifest, std::size_t table_id);

  /// The view is valid until the next call.
  std::string_view key(std::int64_t number);

  /// `values` holds the value of each key, one after another.
  void write(redis::Client& client, Numbers numbers, Bytes values,
             std::optional<std::chrono::seconds> life);
  /// How many of the keys are there.
  std::int64_t count(redis::Client& client, Numbers numbers);
  /// Calls `take` with the index in `numbers` and the value of each key that exists.
  void read(redis::Client& client, Numbers numbers,
            const std::function<void(std::size_t, std::string_view)>& take);
  /// The same for single rows, by their ids, in either layout.
  void read_rows(redis::Client& client, Numbers ids,
                 const std::function<void(std::size_t, std::string_view)>& take);

 private:
  redis::Commands commands_for(std::string_view name, Numbers numbers, const redis::Client& client);

  const StoredTable& table_;
  std::string key_;
  std::size_t stem_size_;
};

/// Hands `take` the row keys of some versions, page by page. Walks the whole database, and may
/// give a key twice.
void scan_rows(VersionStore& store, std::span<const std::string> versions,
               const std::function<void(std::span<const std::string_view>)>& take);

}  // namespace tensorgraft::embeddings
