#pragma once

#include <string_view>

// The names of the files of a distributed checkpoint.

namespace tensorgraft::torch {

inline constexpr std::string_view dcp_format_name = "dcp";
inline constexpr std::string_view metadata_name = ".metadata";
inline constexpr std::string_view data_suffix = ".distcp";

/// Ranks that save without collectives each write a `__RANK.metadata`.
inline bool names_metadata(std::string_view file) {
  return file == metadata_name || (file.starts_with("__") && file.ends_with(metadata_name));
}

}  // namespace tensorgraft::torch
