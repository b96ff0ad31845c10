#pragma once

#include <cstdint>

#include "base/box.h"
#include "embeddings/manifest.h"

// How indexes and digests are stored. Both are sorted by place: the place of an id is the id itself
// in a dense table, and its hash RowIds::place() in a key-value table.
//
// An index gives the layer of each row, and is cut into pages, each the value of one key. A dense
// table's index has a byte for each id. A key-value table's index has an entry for each id that is
// not in layer 0, and each of its pages covers an equal range of places.
//
// A layer's digests tell the next export which rows have changed. They are cut into blocks.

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
  return divide_up(digest_bytes(layer), block_bytes);
}

}  // namespace tensorgraft::embeddings
