#pragma once

#include "formats/reader.h"
#include "formats/writer.h"

namespace tensorgraft::hdf5 {

inline constexpr std::string_view keras_format = "keras";
inline constexpr std::string_view plain_format = "hdf5";

/// Plain HDF5, and all that Keras 2 and 3 save in it: weights, whole models and shards.
FormatReader reader();

FormatWriter keras_writer();
FormatWriter plain_writer();

}  // namespace tensorgraft::hdf5
