#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "formats/format.h"

namespace tensorgraft::tensorflow {

/// The data files and then the index of a bundle with the prefix `name`. They refer to `entries`.
std::vector<OutputFile> lay_out_bundle(std::span<const Entry> entries, const std::string& name,
                                       std::uint64_t shard_size);

}  // namespace tensorgraft::tensorflow
