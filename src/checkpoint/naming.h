#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/names.h"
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
/// Whether a segment is an optimizer's class, or has "optimizer" in it.
bool names_optimizer(std::string_view segment);
/// Whether a segment is a place in which Keras keeps the counters of metrics.
bool names_metrics(std::string_view segment);
/// Whether a name is like `optimizer.state.3.exp_avg`, which does not say whose slot it is.
bool names_torch_slot(std::string_view name);
/// Where `KEY` starts in `[OPTIMIZER.]state.KEY.SLOT`, or npos.
std::size_t start_of_state_key(std::string_view name);
/// Whether the last segment is that of a value that a program gives its optimizer.
bool names_hyperparameter(std::string_view name);
/// Whether a name is one that transformers gives the weight which scores each token.
bool names_output_layer(std::string_view name);
/// Whether a name is that of a position embedding, such as `wpe.weight`.
bool names_positions(std::string_view name);
/// Whether a name is that of a table of the distances between two positions.
bool names_relative_positions(std::string_view name);
/// BEiT ends such a table with the distances from a class token, to it, and to itself.
inline constexpr std::int64_t class_distances = 3;
/// Whether a segment names a moving average. Optimizers keep those as slots, but to the user they
/// are weights.
bool names_moving_average(std::string_view segment);

/// The value that a slot has before the first step. Zero for any other entry.
double initial_value_of(const Entry& entry);
/// Whether a slot is one of the two from which FTRL computes its weight.
bool is_ftrl_linear(const Entry& slot);
bool is_ftrl_accumulator(const Entry& slot);

/// Cuts the output number that a graph adds to a variable's name: `:0`, `:10`.
std::string_view without_output_number(std::string_view name);
/// Cuts every whole segment `part_N`: `t/part_1/Adam` is `t/Adam`.
std::string without_part_segments(std::string_view name);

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

/// All of a variable's path before its last segment, whichever separator it has.
inline std::string_view node_of(std::string_view name) {
  name = variable_path(name);
  const std::size_t end = name.find_last_of("./");
  return name.substr(0, end == std::string_view::npos ? 0 : end);
}

/// Calls `visit(stack, layer)` for each node above a name. Layers whose names differ only in a
/// final number have one stack: `h.` for `h.3`, and `dense` for `dense` and `dense_1`.
template <typename Visit>
void for_each_stack(std::string_view name, const Visit& visit) {
  for (std::size_t end = 0; (end = name.find_first_of("./", end + 1)) != std::string_view::npos;) {
    std::string_view stack = split_trailing_number(name.substr(0, end)).first;
    if (stack.size() < end && stack.ends_with('_')) stack.remove_suffix(1);
    visit(stack, name.substr(0, end));
  }
}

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

/// One tensor of a key-value table, or of its slot: `T/part_1/Adagrad-freqs`, `T_mht_2of4-keys`,
/// `tables_of_T/1/.ATTRIBUTES/table-values`.
struct TableColumn {
  /// Empty unless the name ends as a column's does.
  static std::optional<TableColumn> parse(std::string_view name);

  /// The name without the part and the column. All tensors of one table have the same.
  std::string table;
  /// From 0.
  std::int64_t part = 0;
  /// Such as "keys" or "freqs".
  std::string_view column;
  /// Whether the part is spelled as TFRA spells it, and not as DeepRec does.
  bool is_tfra = false;
};

/// TFRA stores a tensor with this ending in place of a table's part, whose rows lie in files.
inline constexpr std::string_view side_table_mark = "-shard_upsert_restore";
/// The table of such a file: `T` for `T_mht_1of2_rank0_size1-keys`.
inline std::string_view side_table_of(std::string_view file) {
  return file.substr(0, file.rfind("_mht_"));
}

/// The feature column that a name lies in: `dnn/input_layer` and `age_embedding` for
/// `dnn/input_layer/age_embedding/embedding_weights`. Both are empty for any other name.
struct FeatureColumn {
  std::string_view input_layer;
  std::string_view name;
};
FeatureColumn feature_column_of(std::string_view name);

/// The keys of the axis of a bucketized feature: `..0`, `0..5` and `5..` for the boundaries 0
/// and 5.
std::vector<std::string> intervals_between(std::span<const float> boundaries);

/// The separator that most of the names use.
char separator_in(std::span<const Entry> entries);

}  // namespace tensorgraft
