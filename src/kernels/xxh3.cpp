#include "kernels/xxh3.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>

namespace tensorgraft {

std::uint64_t xxh3(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

void hash_rows(Bytes rows, std::span<std::uint64_t> keys) {
  const std::size_t size = keys.empty() ? 0 : rows.size() / keys.size();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    // With the key as its seed, XXH3 would derive a new secret for each long row.
    const std::array<std::uint64_t, 2> pair{keys[i], XXH3_64bits(&rows[i * size], size)};
    keys[i] = XXH3_64bits(pair.data(), sizeof pair);
  }
}

}  // namespace tensorgraft
