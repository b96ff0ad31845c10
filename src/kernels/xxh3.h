#pragma once

#include <cstdint>
#include <span>

#include "base/bytes.h"

namespace tensorgraft {

/// The 64-bit XXH3 hash.
std::uint64_t xxh3(Bytes bytes);

/// Replaces each of `keys` by a hash of that key and of its row. `rows` holds a row of one size for
/// each key.
void hash_rows(Bytes rows, std::span<std::uint64_t> keys);

}  // namespace tensorgraft
