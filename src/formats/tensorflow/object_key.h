#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The names that tf.train.Checkpoint gives to tensors.

namespace tensorgraft::tensorflow {

inline constexpr std::string_view object_graph_name = "_CHECKPOINTABLE_OBJECT_GRAPH";
inline constexpr std::string_view attribute_mark = "/.ATTRIBUTES/";
inline constexpr std::string_view slot_mark = "/.OPTIMIZER_SLOT/";
inline constexpr std::string_view variable_suffix = "/.ATTRIBUTES/VARIABLE_VALUE";

/// Once its optimizer is built, Keras stores a weight by its position in this list.
inline constexpr std::string_view keras_weight_list = "_trainable_variables";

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

/// Optimizers keep these as slots, but they are weights to the user.
inline bool is_moving_average(std::string_view slot) {
  return slot == "average" || slot == "ExponentialMovingAverage" ||
         slot == "_model_variables_moving_average";
}

}  // namespace tensorgraft::tensorflow
