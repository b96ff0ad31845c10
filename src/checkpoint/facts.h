#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorgraft/checkpoint.h"

// What a tensor means. describe() works the facts out when a checkpoint is opened, edits keep them
// true, and an output records those that its names do not give.

namespace tensorgraft {

/// How an entry serves the weight that Entry::variable names.
enum class Relation : std::uint8_t {
  none,
  slot,     ///< An optimizer's state for the weight.
  average,  ///< The weight's moving average.
  scale,    ///< A scale, zero point or other table that a quantized weight needs.
  adapter,  ///< A LoRA factor that is not merged into the weight.
  factor,   ///< What the weight is multiplied by, as in weight norm and pruning.
  keys,     ///< The key of each row of a key-value table.
};

/// One input of a concatenation.
struct Feature {
  /// What the graph calls the input. Empty when nobody named it.
  std::string name;
  /// The origin of the table or the layer that makes the input. Empty for a raw input.
  std::string variable;
  std::int64_t width;
  /// Whether its indices keep their meaning when it gains more. Those of a flattened map do not.
  bool grows_at_end = false;
  /// Whether it is also added to other features or multiplied with them.
  bool meets_others = false;

  bool operator==(const Feature&) const = default;
};

/// How a lookup gives ids to tokens. The tokens are `count` of an axis's keys, from `first` on. The
/// other keys only describe their rows.
struct TokenLookup {
  std::int64_t first;
  std::int64_t count;
  /// A further token, whose id is 0.
  std::optional<std::string> mask{};
  /// The id of every other token, if they all have one.
  std::optional<std::int64_t> unknown_id{};

  bool operator==(const TokenLookup&) const = default;
};

/// What the indices of one axis stand for.
struct Axis {
  /// `inputs` is the axis that a layer sums over, in a matrix whose name would not show that.
  enum class Kind : std::uint8_t {
    unknown,
    tokens,
    classes,
    ids,
    hashed_ids,
    intervals,
    features,
    inputs
  };

  Kind kind = Kind::unknown;
  /// For ids that are looked up by "mod": the number of parts. 0 when index `i` is id `i`.
  std::int64_t mod_parts = 0;
  /// In the order of the axis, which their widths fill.
  std::vector<Feature> features{};
  /// For ids: the token or the interval of each, where a graph lists them.
  std::vector<std::string> keys{};
  /// For ids: how many buckets for unknown tokens end the axis.
  std::int64_t unknown_buckets = 0;
  /// For ids: the name of the graph's input that they come from.
  std::string input{};
  /// For ids: set when they come from a vocabulary, and the table has no other. `keys` is empty if
  /// that vocabulary cannot be read.
  std::optional<TokenLookup> lookup{};

  /// Takes account of another use of the same table.
  void add_use(const Axis& other) {
    if (other.keys != keys || other.lookup != lookup) lookup.reset();
  }
  bool has_ids() const {
    return kind == Kind::ids || kind == Kind::hashed_ids || kind == Kind::intervals;
  }
  bool operator==(const Axis&) const = default;
};

/// What FTRL computes a weight from, besides its two slots.
struct FtrlSettings {
  double rate;
  double l1 = 0;
  double l2 = 0;
  double power = -0.5;

  bool operator==(const FtrlSettings&) const = default;
};

struct Facts {
  /// What the author called a weight whose name is only a position, such as "item_emb/embeddings".
  std::string label{};
  /// The name of the weight's place in the model, where the file stores it under another, as Keras
  /// does in its optimizer's list. It follows renames.
  std::string place{};
  /// A slot is known by its role, and needs no relation here: see relation_of().
  Relation relation = Relation::none;
  /// The first axis is as long as training made it, as in a hash table.
  bool length_is_data = false;
  /// The tensor is one rank's shard of a larger one.
  bool is_piece = false;
  /// The tensor is part of a graph's code, as the sizes of a reshape are, and was never trained.
  bool is_literal = false;
  /// The tensor is an argument in a graph's code, but may have come from data, as a mean may.
  bool may_be_literal = false;
  /// An exporter has computed the tensor from weights, in a way that the file does not show.
  bool is_derived = false;
  /// An exporter has multiplied the batch norm that follows the layer into its weights.
  bool has_folded_norm = false;
  /// One for each axis, or empty when none is known.
  std::vector<Axis> axes{};
  /// From a graph: the one input of the model that its layer's values come from, with a `+` for
  /// each earlier layer of that class on the way.
  std::string input{};
  /// From a graph: what its layer was trained with and no shape shows, such as "activation relu".
  std::string layer_settings{};
  /// From a graph: its layer's result is multiplied or averaged with others, so zeros in it count.
  bool scales_others = false;
  /// From a live model: whether the weight is an embedding table, if its layer's class shows that.
  std::optional<bool> is_table{};
  /// For a slot: the value that it starts from, where that is not the usual one of its kind.
  std::optional<double> initial_value{};
  /// For FTRL's linear slot.
  std::optional<FtrlSettings> ftrl{};
  /// For a quantized weight that was added from another checkpoint: what that one's config says.
  std::shared_ptr<const Settings> own_settings{};
  /// For a tensor without values: the lazy values with which its model would initialise it.
  std::shared_ptr<const Tensor> initial_values{};

  bool operator==(const Facts&) const = default;
};

inline const Facts& facts_of(const Entry& entry) {
  static const Facts none;
  return entry.facts ? *entry.facts : none;
}

/// Calls `change` on a copy of the entry's facts, which other entries may share.
template <typename Change>
void change_facts(Entry& entry, const Change& change) {
  Facts facts = facts_of(entry);
  change(facts);
  if (std::ranges::count(facts.axes, Axis()) == std::ssize(facts.axes)) facts.axes.clear();
  entry.facts = facts == Facts() ? nullptr : std::make_shared<const Facts>(std::move(facts));
}

inline const std::string& place_of(const Entry& entry) {
  return facts_of(entry).place.empty() ? entry.name : facts_of(entry).place;
}

/// What a target's tensor starts from. It has no values if the target is a spec.
inline const Tensor& initial_tensor_of(const Entry& entry) {
  return facts_of(entry).initial_values ? *facts_of(entry).initial_values : entry.tensor;
}

inline Relation relation_of(const Entry& entry) {
  return entry.role == Role::slot ? Relation::slot : facts_of(entry).relation;
}

inline void set_relation(Entry& entry, Relation relation) {
  change_facts(entry, [&](Facts& facts) { facts.relation = relation; });
}

inline const Axis& axis_of(const Entry& entry, std::size_t index) {
  static const Axis unknown;
  return index < facts_of(entry).axes.size() ? facts_of(entry).axes[index] : unknown;
}

inline std::optional<std::size_t> stated_input_axis(const Entry& entry) {
  const std::vector<Axis>& axes = facts_of(entry).axes;
  const auto found = std::ranges::find(axes, Axis::Kind::inputs, &Axis::kind);
  return found != axes.end() ? std::optional<std::size_t>(found - axes.begin()) : std::nullopt;
}

/// Whether the file says that a matrix has its inputs first, unlike the `weight` of torch's Linear.
inline bool has_inputs_first(const Entry& entry) {
  return axis_of(entry, 0).kind == Axis::Kind::inputs;
}

inline void set_axis(Entry& entry, std::size_t index, const Axis& axis) {
  change_facts(entry, [&](Facts& facts) {
    facts.axes.resize(entry.tensor.shape().size());
    facts.axes.at(index) = axis;
  });
}

/// How many parts a table has along its rows, which is what a "mod" lookup divides ids by.
inline std::int64_t row_parts(const Entry& entry) {
  const auto starts_a_part = [](const Partition& part) {
    const Shape& start = part.box.start;
    return !start.empty() && std::count(start.begin() + 1, start.end(), 0) == std::ssize(start) - 1;
  };
  return std::max<std::int64_t>(std::ranges::count_if(entry.partitions, starts_a_part), 1);
}

/// Takes a companion from its weight. A slot stays a slot; anything else becomes a plain weight.
inline void detach(Entry& entry) {
  entry.variable.clear();
  if (entry.role == Role::slot) return;
  entry.slot.clear();
  if (entry.facts) set_relation(entry, Relation::none);
}

inline void forget_label(Entry& entry) {
  if (!entry.facts) return;
  change_facts(entry, [](Facts& facts) {
    facts.label.clear();
    facts.place.clear();
  });
}

/// For a slot or a moving average: the name of its weight, whose edits of shape it follows. Empty
/// for any other entry.
inline const std::string& leader_of(const Entry& entry) {
  static const std::string none;
  const Relation relation = relation_of(entry);
  return relation == Relation::slot || relation == Relation::average ? entry.variable : none;
}

}  // namespace tensorgraft
