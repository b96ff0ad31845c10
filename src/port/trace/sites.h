#pragma once

#include <array>
#include <deque>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "match/model/model.h"
#include "port/trace/trace.h"

// A model's layers as its run shows them, whatever they are called.

namespace tensorgraft::porting {

using matching::Leaf;
using matching::Weight;

/// One use of a layer: a weight with its bias and its statistics. A tied weight has several.
struct Site {
  /// In the order of execution.
  std::size_t index;
  Operation::Kind kind;
  std::string module;
  /// By leaf. They belong to the Model.
  std::array<Weight*, matching::leaves.size()> weights{};
  /// The same as a layer for matching::fit(), laid out as the operation used them.
  matching::Layer layer{};
  /// The nodes before its first operation and after its last, and that operation.
  std::size_t input = 0;
  std::size_t output = 0;
  std::size_t last_operation = 0;
  /// Equal for the sites that read one tensor.
  std::size_t origin = 0;
  /// As in an Operation, for all sites that read its input.
  Shape head_sizes{};
  /// For a vector: the elements of the mixing sites that read its output, and whether any of those
  /// makes the heads of an attention layer.
  std::int64_t elements_of_readers = 0;
  bool feeds_heads = false;
  /// In a recurrent layer, the matrix that it applies to its state.
  Weight* state = nullptr;
  /// Under weight norm, the length that goes with the weight.
  Weight* length = nullptr;
  /// Whether it is a recurrent layer, or is used again and again as a cell's layers are.
  bool recurs = false;
  bool is_buffer = false;
  /// Whether the trace lacks it, so that it has no nodes.
  bool is_unseen = false;
  bool is_orientation_known = false;

  Weight* at(Leaf leaf) const { return weights[static_cast<std::size_t>(leaf)]; }
  Weight& main() const { return *at(Leaf::weight); }
  std::int64_t elements() const { return main().entry->tensor.elements(); }
  /// Whether it mixes its inputs, so that they hold all that came before.
  bool mixes() const {
    using enum Operation::Kind;
    return kind == dense || kind == convolution || kind == recurrent;
  }
  bool is_vector() const {
    return !mixes() && kind != Operation::Kind::lookup && matching::long_axes(main().shape()) < 2;
  }
  Features features_in(const Activation& activation) const;
  /// The length of the last axis, or the channels of a map of one pixel.
  std::int64_t width_of(const Activation& activation) const;
};

class Sites {
 public:
  /// With `merge_ties`, the first name of tied weights stands for all.
  Sites(const matching::Model& model, const Trace& trace, bool merge_ties = false);

  const std::deque<Site>& all() const { return sites_; }
  /// Null for a tensor that is no weight.
  Weight* weight_named(const std::string& name) const;
  /// Null for a weight that the run did not use.
  const Site* first_use(const Weight* weight) const;
  std::vector<const Site*> within(const Call& call) const;

  /// Adds an operation that the trace did not have, as when other experts are chosen.
  void add_unseen(const Operation& operation, const Activation& input);

 private:
  /// One tensor as an operation uses it.
  struct Use {
    Weight* weight;
    Leaf leaf;
    bool is_buffer;
  };

  void add(const Operation& operation, const Activation& input, std::size_t origin);
  void add_site(const Operation& operation, const Activation& input, std::size_t origin,
                const Use& use, bool is_first);
  bool extend_last(const Operation& operation, Weight* weight, Leaf leaf, std::size_t origin);
  void mark_states(std::size_t first, std::size_t end);
  void place(Site& site, Leaf leaf, Weight* weight);

  const matching::Model& model_;
  bool merge_ties_;
  /// By their names in the live model, which a fold may have changed.
  std::unordered_map<std::string_view, const Entry*> entries_;
  std::deque<Site> sites_;
  std::unordered_map<const Weight*, const Site*> first_uses_;
  std::size_t operations_ = 0;
  /// Of the last operation's output.
  std::size_t last_origin_ = 0;
  /// The last site has no weight so far, and its mean stands in for one.
  bool starts_with_mean_ = false;
};

}  // namespace tensorgraft::porting
