#pragma once

#include <cstdint>

#include "embeddings/manifest.h"

// The values of the keys that deltas are made from and read by.
//
// An index gives the layer of each row. A dense table's has a byte for each id. A key-value table's
// has an entry for each id that is not in layer 0, sorted by place, with a page for each of so many
// equal ranges of places.
//
// A layer's digests tell the next export which rows have changed. They are sorted by place, which
// in a dense table is the id, and are cut into blocks.

namespace tensorgraft::embeddings {

/// For an id that the table lacks.
inline constexpr std::uint8_t no_layer = 255;

inline constexpr std::int64_t dense_ids_per_page = 1024;
/// On average, and counting those of layer 0.
inline constexpr std::int64_t keyed_ids_per_page = 512;
/// A place of 8 bytes, and a layer.
inline constexpr std::size_t index_entry_bytes = 9;

/// A digest has 8 bytes, and follows its place unless the layer is contiguous.
inline std::int64_t digest_entry_bytes(const Layer& layer) { return layer.is_contiguous ? 8 : 16; }

inline std::int64_t digest_bytes(const Layer& layer) {
  return layer.digests.value_or(0) * digest_entry_bytes(layer);
}

inline std::int64_t digest_blocks(const Layer& layer) {
  return divided_up(digest_bytes(layer), block_bytes);
}

}  // namespace tensorgraft::embeddings
