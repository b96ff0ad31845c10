#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "embeddings/store/encoding.h"
#include "embeddings/store/keys.h"
#include "embeddings/store/store.h"

// Reading the index and the digests of a delta's base, each once and in the order of the places.
// Both throw data_loss when a key is missing or has the wrong size.

namespace tensorgraft::embeddings {

/// The values of numbered keys, as one run of entries of one size.
class StoredEntries {
 public:
  struct Sizes {
    std::int64_t keys;
    std::size_t entry_bytes;
    /// The bytes of each full key and of all keys. 0 when keys hold any number of entries.
    std::int64_t key_bytes = 0;
    std::int64_t total_bytes = 0;
  };

  StoredEntries(redis::Client& client, KeyNames names, Sizes sizes)
      : client_(client), names_(std::move(names)), sizes_(sizes) {}

  /// Null at the end.
  const char* peek() { return at_ < buffer_.size() || fetch() ? &buffer_[at_] : nullptr; }
  void pop() { at_ += sizes_.entry_bytes; }

 private:
  bool fetch();

  redis::Client& client_;
  KeyNames names_;
  Sizes sizes_;
  std::int64_t next_key_ = 0;
  std::string buffer_;
  std::size_t at_ = 0;
};

class IndexCursor {
 public:
  IndexCursor(VersionStore& store, const Manifest& base, std::size_t table);

  /// As VersionReader::locate(). Places must rise, and in a dense table must count from 0.
  std::uint8_t layer_at(std::uint64_t place);

 private:
  const StoredTable& table_;
  StoredEntries entries_;
};

class DigestCursor {
 public:
  DigestCursor(VersionStore& store, const Layer& layer);

  /// The place of the next digest. Empty at the end.
  std::optional<std::uint64_t> next_place() {
    const char* entry = entries_.peek();
    if (entry == nullptr) return std::nullopt;
    return is_contiguous_ ? taken_ : load<std::uint64_t>(entry);
  }

  /// Returns the next digest, which must be there.
  std::uint64_t take() {
    const auto digest = load<std::uint64_t>(entries_.peek() + (is_contiguous_ ? 0 : 8));
    entries_.pop();
    ++taken_;
    return digest;
  }

 private:
  bool is_contiguous_;
  StoredEntries entries_;
  std::uint64_t taken_ = 0;
};

}  // namespace tensorgraft::embeddings
