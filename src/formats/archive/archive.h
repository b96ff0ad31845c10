#pragma once

#include "formats/reader.h"

namespace tensorgraft::archive {

/// A checkpoint of any format inside a tar, zip, gzip or zlib file, and a path that leads into one.
/// It must be asked after the formats that are zip files themselves.
FormatReader reader();

}  // namespace tensorgraft::archive
