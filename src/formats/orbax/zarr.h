#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "codec/json.h"
#include "tensorgraft/dtype.h"
#include "tensorgraft/shape.h"

// What zarr's metadata says of one array, in either version.

namespace tensorgraft::orbax {

enum class Compression : std::uint8_t { none, zstd, gzip };

/// zarr 3 may keep several chunks under one key, with a table of their offsets and sizes.
struct Sharding {
  Shape shape;
  bool has_index_first = false;
  bool has_checksum = false;
};

struct ZarrArray {
  DType dtype;
  bool big_endian = false;
  Shape shape;
  /// A chunk at the edge has this shape too.
  Shape chunk{};
  Compression compression = Compression::none;
  std::optional<Sharding> sharding{};
  /// Whether a chunk that is not stored stands for zeros.
  bool fills_with_zeros = true;
  /// zarr 3 starts the key of each chunk with "c".
  std::string key_prefix{};
  char key_separator = '.';

  /// The shape of what one key holds.
  const Shape& stored_shape() const { return sharding ? sharding->shape : chunk; }
  std::string key_of(const Shape& index) const;
};

/// Takes a `.zarray` or a `zarr.json`. Empty for an array that holds no numbers. Throws data_loss,
/// or unimplemented for an encoding that Orbax does not write.
std::optional<ZarrArray> parse_zarr(const Json& metadata);

}  // namespace tensorgraft::orbax
