#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/labels.h"
#include "match/model/lexicon.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft::matching {

/// Which of a layer's tensors it is, however that is spelled: gamma and kernel are weights.
enum class Leaf : std::uint8_t { weight, bias, mean, variance, count };
inline constexpr std::array leaves{Leaf::weight, Leaf::bias, Leaf::mean, Leaf::variance,
                                   Leaf::count};

/// Which way round a layer stores its weight. torch has the outputs first, then the inputs, and
/// TensorFlow has them last. MLX has a filter's axes between them.
enum class Orientation : std::uint8_t { outputs_first, outputs_last, inputs_last, unknown };

struct Layer;

struct Weight {
  /// Null where the layer has no such leaf.
  const Entry* entry = nullptr;
  Layer* layer = nullptr;
  Leaf leaf = Leaf::weight;
  /// Whether it has a sure counterpart on the other side.
  bool is_taken = false;

  const Shape& shape() const { return entry->tensor.shape(); }
  DType dtype() const { return entry->tensor.dtype(); }
  bool is_free() const { return entry != nullptr && !is_taken; }
};

/// The tensors of one module. A parameter with a name of its own, such as `cls_token`, is a bare
/// layer that has only a weight.
struct Layer {
  /// The name without its leaf.
  std::string_view path;
  /// Its place among the layers of the file.
  std::size_t position;
  std::array<Weight, leaves.size()> weights{};
  /// What it calls its weight, such as `kernel`. Empty for a bare one.
  std::string_view weight_word{};
  /// Of the whole path, and of its last segment.
  Concepts concepts = 0;
  Concepts own_concepts = 0;
  Orientation orientation = Orientation::unknown;
  /// How `orientation` is known. Stated: its file says so. Shown: that, or its own shapes show it.
  /// Assumed: not even the shapes of the other layers of its stack show it.
  bool is_orientation_stated = false;
  bool is_orientation_shown = false;
  bool is_orientation_assumed = false;
  bool is_bare = false;
  /// Whether it is an output layer with a row for each token of one of the model's tables.
  bool scores_tokens = false;
  /// Whether an earlier token table is tied to it, and so stands for it.
  bool is_alias = false;

  Weight& at(Leaf leaf) { return weights[static_cast<std::size_t>(leaf)]; }
  const Weight& at(Leaf leaf) const { return weights[static_cast<std::size_t>(leaf)]; }
  bool has(Leaf leaf) const { return at(leaf).entry != nullptr; }
  /// The weight, or else the first leaf that it has.
  const Weight& main() const;
  bool is_free() const;
  /// Whether it holds nothing that is trained, so that the other side may well lack it.
  bool is_buffer() const;
  /// Whether a true counterpart of its model must have it too: it is no buffer, no adapter, and
  /// not one of the two biases of torch's recurrent layers.
  bool is_essential() const {
    return !is_buffer() && !any_of(concepts, is::adapter) &&
           !(is_bare && leaf_of(path).starts_with("bias_"));
  }
  /// Whether it is an essential dense layer, convolution or table.
  bool is_matrix() const;
  /// Whether it looks up rows by token.
  bool is_token_table() const;
  /// Whether it may score the tokens or the classes.
  bool is_output_layer() const {
    return any_of(concepts, is::head | is::output | is::decoder) &&
           !any_of(concepts, is::attention | is::adapter);
  }
};

/// A hash of all that matching looks at in a layer, but for its name.
std::uint64_t hash_of_form(const Layer& layer);

/// A checkpoint's weights as layers. It points into itself and into the checkpoint.
class Model {
 public:
  /// For a source, `by_label` has the pairs that labels decide. Those weights are known by the
  /// names of their targets.
  explicit Model(const Checkpoint& checkpoint, const Counterparts& by_label = {});
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const Checkpoint& checkpoint() const { return checkpoint_; }
  /// In the order of the file.
  const std::vector<Layer*>& layers() const { return layers_; }
  /// Null for an entry that is no weight, or one that follows another through every edit.
  Weight* weight_of(const Entry& entry) const;
  /// Whether the file seems to list them as the model defines them, rather than sorted.
  bool keeps_definition_order() const { return keeps_definition_order_; }

 private:
  void add_weights(const Counterparts& by_label);

  const Checkpoint& checkpoint_;
  std::deque<Layer> storage_;
  /// Names that are not parts of the entries' own.
  std::deque<std::string> paths_;
  std::vector<Layer*> layers_;
  std::vector<Weight*> weights_;
  bool keeps_definition_order_ = false;
};

/// The names of the weights that have no sure counterpart, under any name that is tied to them.
std::vector<std::string> free_weights_of(const Model& model);

/// How many of its axes are longer than 1.
std::size_t long_axes(const Shape& shape);

}  // namespace tensorgraft::matching
