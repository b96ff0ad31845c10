#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "formats/reader.h"
#include "tensor/segments.h"
#include "tensorgraft/checkpoint.h"

// The V2 format: an index table and data files.

namespace tensorgraft::tensorflow {

/// Field numbers of BundleHeaderProto and BundleEntryProto.
namespace header_field {
/// `record` is our own, for record_of(). TensorFlow passes over fields that it does not know.
enum : std::uint16_t { shard_count = 1, endianness, version, record = 1000 };
}  // namespace header_field
namespace entry_field {
enum : std::uint8_t { dtype = 1, shape, shard, offset, size, crc, slices };
}

/// The entries are in the order of their names. Those whose data is missing are there too, and fail
/// when they are read.
Contents read_bundle(const Path& prefix, Damage& damage);

/// A string or variant tensor as a bundle stores it. The extent's checksum is TensorFlow's, which
/// is not one of the stored bytes.
Tensor stored_strings(DType dtype, Shape shape, Extent extent, bool big_endian);
/// The extent of one of those, if it is little-endian. Null for any other tensor.
const Extent* extent_of_strings(const Tensor& tensor);

/// The size that add_strings() takes for a tensor, found by reading it.
std::uint64_t stored_size_of_strings(const Tensor& tensor);
std::shared_ptr<const PendingCrc> add_strings(Segments& segments, const Tensor& tensor,
                                              std::uint64_t size);

}  // namespace tensorgraft::tensorflow
