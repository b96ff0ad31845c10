#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "formats/reader.h"
#include "formats/writer.h"

namespace tensorgraft::safetensors {

inline constexpr std::string_view format_name = "safetensors";
inline constexpr std::string_view metadata_key = "__metadata__";
/// The reference library refuses a larger header.
inline constexpr std::uint64_t header_limit = 100'000'000;

struct StoredDType {
  std::string_view name;
  DType dtype;
};

/// In the order in which the reference library lays tensors out. Wide ones come first, which keeps
/// every tensor aligned though the format allows no gaps.
std::span<const StoredDType> stored_dtypes();

FormatReader reader();
/// Folders with a file for each rank.
FormatReader ranks_reader();
/// If a file that was opened alone is one of those, marks its pieces, and says so.
void note_if_one_rank(const Path& path, Contents& file);
FormatWriter writer();

}  // namespace tensorgraft::safetensors
