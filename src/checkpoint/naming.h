#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/facts.h"

// The frameworks' naming habits. They belong to no file format, since names outlive a conversion.

namespace tensorgraft {

// The parts of the names that tf.train.Checkpoint gives.
inline constexpr std::string_view object_graph_name = "_CHECKPOINTABLE_OBJECT_GRAPH";
inline constexpr std::string_view slot_mark = "/.OPTIMIZER_SLOT/";
inline constexpr std::string_view variable_suffix = "/.ATTRIBUTES/VARIABLE_VALUE";

/// The name without variable_suffix.
std::string_view variable_path(std::string_view name);

/// Whether a segment is an optimizer's class as TensorFlow 1 puts it into names, such as `Adam_1`.
bool is_optimizer_class(std::string_view segment);
/// Whether a segment is that, or has "optimizer" in it.
bool names_optimizer(std::string_view segment);
/// Whether a name is like `optimizer.state.3.exp_avg`, which does not say whose slot it is.
bool names_torch_slot(std::string_view name);
/// Optimizers keep these as slots, but they are weights to the user.
bool names_moving_average(std::string_view segment);

/// Whether Keras gives this name to a layer or a variable that the program leaves unnamed.
bool is_keras_default_name(std::string_view segment);

/// A companion whose name differs from its weight's in the ending: `fc.weight_g`, `fc.weight_v`.
struct CompanionEnding {
  std::string_view own;
  std::string_view of_weight;
  Relation relation;
};

/// The endings that `name` may have, in the order to try them.
std::span<const CompanionEnding> companion_endings(std::string_view name);

/// A companion's name once its weight is renamed. Empty when it is not made from the weight's.
std::optional<std::string> companion_name(std::string_view name, std::string_view weight,
                                          std::string_view new_weight);

/// A name with its list indices blanked, and those indices: `layers/3/w` is `layers/#/w` and
/// `layers/3,`. Without indices, a name is no position.
struct Position {
  explicit Position(std::string_view name);

  std::string skeleton;
  std::string indices;
};

/// One tensor of a table that may have several: `STEM[/part_N | _mht_IofN][-keys | -values]`.
struct TablePart {
  explicit TablePart(std::string_view name);

  std::string_view stem;
  bool keyed;
  bool is_keys;
  /// From 0.
  std::int64_t number;
  /// Only TFRA's names say how many parts there are.
  std::optional<std::int64_t> count;
};

/// The separator that most of the names use.
char separator_in(std::span<const Entry> entries);

}  // namespace tensorgraft
