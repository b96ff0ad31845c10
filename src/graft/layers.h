#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "graft/decision.h"
#include "match/model/model.h"

namespace tensorgraft {

/// What a model does with one axis of a weight.
enum class AxisUse : std::uint8_t {
  input,    ///< A layer sums over it.
  output,   ///< A layer makes one unit for each index.
  rows,     ///< A table is looked up along it.
  width,    ///< A table gives one unit for each index.
  element,  ///< A bias or a norm has one value for each unit.
};

/// What the weights of one checkpoint do, as far as their names, shapes and facts show it.
class Layers {
 public:
  /// A matrix without a bias or a telling name is taken for a table, unless `weights` show that it
  /// changes along with the layer before or after it.
  explicit Layers(const Checkpoint& checkpoint, std::span<Decision* const> weights = {});

  /// Null for an entry that is no weight.
  const matching::Layer* layer_of(const Entry& entry) const;
  /// The path of its layer; for Keras, as the author called it.
  std::string_view path_of(const Entry& entry) const;
  /// Whether that path has a word for any of the concepts.
  bool is(const Entry& entry, matching::Concepts concepts) const;

  bool is_table(const Entry& entry) const;
  /// Whether its name says so, and not only the lack of any other sign.
  bool is_named_table(const Entry& entry) const;
  /// Whether it is the weight of a dense layer or a convolution.
  bool is_matrix(const Entry& entry) const;
  /// Whether it is computed and not trained, as a mask or a counter is.
  bool is_buffer(const Entry& entry) const;
  /// Whether it belongs to a norm that averages over all units, so that each depends on their
  /// number.
  bool is_layer_norm(const Entry& entry) const;
  AxisUse use_of(const Entry& entry, std::size_t axis) const;
  /// The size of a matrix's axis with that use; of several, the last.
  std::int64_t size_for(const Entry& matrix, AxisUse use) const;

  bool has_attention() const { return has_attention_; }
  bool keeps_definition_order() const { return model_.keeps_definition_order(); }

 private:
  matching::Model model_;
  std::unordered_set<const Entry*> chained_;
  std::set<Shape> transposed_filters_;
  bool has_attention_ = false;
};

/// One axis of a weight that has a source.
struct PairedAxis {
  Decision* decision;
  std::size_t index;
  AxisUse use;

  const Entry& target() const { return *decision->target; }
  std::int64_t from() const { return decision->from().shape()[index]; }
  std::int64_t to() const { return decision->size(index); }
  bool makes_units() const { return use == AxisUse::output || use == AxisUse::width; }
};

bool has_use(std::span<const PairedAxis> axes, AxisUse use);

/// The axes of a plan, by their old and new sizes. Those that change alike are mostly one dimension
/// of the model, such as the outputs of a layer and the inputs of the next.
class PairedAxes {
 public:
  using Sizes = std::pair<std::int64_t, std::int64_t>;
  using Groups = std::map<Sizes, std::vector<PairedAxis>>;

  PairedAxes(std::span<Decision* const> weights, const Layers& layers);

  const Groups& groups() const { return groups_; }
  std::span<const PairedAxis> with(std::int64_t from, std::int64_t to) const;
  bool has(std::int64_t from, std::int64_t to, AxisUse use) const {
    return has_use(with(from, to), use);
  }
  /// Whether some layer or table makes that many units. If none does, a layer with such an input
  /// reads a concatenation or raw features.
  bool are_made(std::int64_t from, std::int64_t to) const {
    return has(from, to, AxisUse::output) || has(from, to, AxisUse::width);
  }

  /// Whether a weight other than the axis's own makes that many units.
  bool is_fed(const PairedAxis& axis) const;

 private:
  Groups groups_;
};

}  // namespace tensorgraft
