#pragma once

#include "formats/reader.h"
#include "formats/writer.h"

namespace tensorgraft::numpy {

FormatReader npy_reader();
FormatReader npz_reader();
FormatWriter npz_writer();

}  // namespace tensorgraft::numpy
