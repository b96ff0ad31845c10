#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/reader.h"

namespace tensorgraft::hdf5 {

inline constexpr std::string_view archive_extension = ".keras";
inline constexpr std::string_view weights_extension = ".weights.h5";
inline constexpr std::string_view index_extension = ".weights.json";

/// The files of a saved model: one HDF5 file, the shards of an index, or the content of a `.keras`
/// archive or folder.
struct Package {
  /// Takes what FormatReader::locate gave.
  Package(const Candidate& located, Damage& damage);

  /// The path that stands for the package, if the candidate is one or belongs to one.
  static std::optional<Path> locate(const Candidate& candidate);

  /// Null when there is no such file.
  SourcePtr other(const std::string& name) const;

  /// In order. Only an index names several.
  std::vector<SourcePtr> weights;
  /// Of a sharded model: the shards' names, and the index that has them.
  std::vector<std::string> shard_names;
  SourcePtr index;
  /// The config, the assets and so on, by their paths within the package.
  std::map<std::string, std::function<SourcePtr()>> others;
  bool is_archive = false;
};

}  // namespace tensorgraft::hdf5
