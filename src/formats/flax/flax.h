#pragma once

#include "formats/reader.h"
#include "formats/writer.h"

namespace tensorgraft::flax {

inline constexpr std::string_view format_name = "flax";
inline constexpr std::string_view file_extension = ".msgpack";

FormatReader reader();
FormatWriter writer();

}  // namespace tensorgraft::flax
