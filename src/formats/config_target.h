#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/path.h"
#include "tensorgraft/checkpoint.h"

// A config.json without weights, as the target of a graft or a match. Only the model's library
// knows which tensors it stands for, so the Python package asks that.

namespace tensorgraft {

/// A model as its library would save it.
struct BuiltModel {
  /// The name of its class.
  std::string architecture;
  /// Their tensors make the initial values when they are read.
  std::vector<Entry> entries;
};

/// Takes the text of a config, and the class to build if that names none, which may be empty.
using ModelBuilder =
    std::function<BuiltModel(const std::string& config, const std::string& architecture)>;

/// Call it before any thread may open a target.
void install_model_builder(ModelBuilder builder);

/// The config.json that `path` is, or that it holds without any checkpoint.
std::optional<Path> config_alone(const Path& path);

/// Like open(), but a config alone gives a model folder whose tensors have only initial values. If
/// the config names no class, that is the one of a `source` of the same type of model.
Checkpoint open_target(const std::string& path, const Checkpoint& source);

}  // namespace tensorgraft
