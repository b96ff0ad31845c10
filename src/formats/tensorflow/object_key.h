#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/naming.h"

// The names that tf.train.Checkpoint gives to tensors.

namespace tensorgraft::tensorflow {

inline constexpr std::string_view attribute_mark = "/.ATTRIBUTES/";

/// Attribute names from the root object on, not escaped.
using ObjectPath = std::vector<std::string>;

/// `PATH[/.OPTIMIZER_SLOT/OPTIMIZER/SLOT]/.ATTRIBUTES/ATTRIBUTE`
struct ObjectKey {
  /// For a slot, the path of its variable.
  ObjectPath path;
  ObjectPath optimizer;
  std::optional<std::string> slot;
  std::string attribute;

  static std::optional<ObjectKey> parse(std::string_view key);
};

}  // namespace tensorgraft::tensorflow
