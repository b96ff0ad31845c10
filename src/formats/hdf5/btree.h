#pragma once

#include <cstdint>
#include <functional>

#include "formats/hdf5/file.h"

// HDF5's two kinds of B-tree. Both are only ever walked whole, in the order of their keys.

namespace tensorgraft::hdf5 {

/// Version 1 has a key and an address for each item.
void for_each_item(File& file, std::uint64_t tree, std::uint64_t key_bytes,
                   const std::function<void(Fields key, std::uint64_t address)>& visit);

/// Version 2 has records of one size.
void for_each_record(File& file, std::uint64_t tree, const std::function<void(Fields)>& visit);

}  // namespace tensorgraft::hdf5
