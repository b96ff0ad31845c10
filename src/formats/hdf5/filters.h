#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/extent.h"
#include "formats/hdf5/file.h"

namespace tensorgraft::hdf5 {

struct Filter {
  std::uint64_t id;
  /// Its first parameter, which for shuffle is the size of an element.
  std::uint64_t parameter;
};

/// In the order in which they were applied.
std::vector<Filter> read_filters(Fields message);

/// Undoes the filters of a chunk of `size` bytes, of which the first `used` will be read. Throws
/// unimplemented for any but deflate, shuffle and Fletcher's checksum.
std::unique_ptr<Decoder> unfiltered(const SourceRange& stored, const std::vector<Filter>& filters,
                                    std::uint64_t size, std::uint64_t used);

}  // namespace tensorgraft::hdf5
