#pragma once

#include "formats/reader.h"
#include "formats/writer.h"

namespace tensorgraft::onnx {

inline constexpr std::string_view format_name = "onnx";

/// Initializers and Constant nodes, in the model or in files beside it.
FormatReader reader();
FormatWriter writer();

}  // namespace tensorgraft::onnx
