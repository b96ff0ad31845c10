#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/reader.h"

// From what a user types to a checkpoint's prefix, and from a prefix to its files.

namespace tensorgraft::tensorflow {

/// The prefix of a SavedModel's variables, within its folder.
inline constexpr std::string_view saved_model_variables = "variables/variables";

std::optional<Path> locate_prefix(const Candidate& candidate);

/// How far a state file's path is followed. What is to be read must lie inside its directory.
enum class Reach : std::uint8_t { inside, anywhere };

/// The latest checkpoint as a state file states it, and as it is found from the file's directory.
///
/// TensorFlow follows an absolute path blindly, so it finds nothing in a directory that was moved
/// and reads the original of one that was copied. Here the files beside the state file win.
std::pair<std::string, std::string> latest_in_state_file(const Path& state_file, Reach reach);

/// The file or the shards of a V1 checkpoint. Empty when the prefix is not one.
std::vector<Path> v1_files_of(const Path& prefix);

/// The names of the files that hold tensors for a prefix, V1 or V2, index first. Shards of a data
/// set are named as V1's are, and are not among them.
std::vector<std::string> own_files_of(const Path& prefix);

/// Whether the prefix has a V2 index, and not some other file of that name.
bool is_bundle(const Path& prefix);

bool is_saved_model(const Path& directory);
bool is_saved_model_prefix(const Path& prefix);

/// Where an output goes that is given as a prefix, as one of its files, or as a directory.
Path output_prefix(const Path& path, const std::string& name_in_directory);

}  // namespace tensorgraft::tensorflow
