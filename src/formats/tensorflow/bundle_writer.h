#pragma once

#include <span>
#include <string>

#include "formats/writer.h"

namespace tensorgraft::tensorflow {

/// Adds the data files and then the index of a bundle with the prefix `name`. They refer to
/// `entries`.
void lay_out_bundle(std::span<const Entry> entries, const std::string& name,
                    const SaveOptions& options, WritePlan& plan);

}  // namespace tensorgraft::tensorflow
