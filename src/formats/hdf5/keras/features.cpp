#include "formats/hdf5/keras/features.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/disjoint_sets.h"
#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "formats/hdf5/keras/ids.h"
#include "formats/hdf5/keras/origins.h"

namespace tensorgraft::hdf5 {
namespace {

constexpr std::size_t most_features = 10'000;

/// Whether it sums over the last axis of its input, and so makes units of its own.
bool makes_units(std::string_view type) {
  constexpr auto types = std::to_array<std::string_view>(
      {"Dense", "EinsumDense", "LSTM", "GRU", "SimpleRNN", "Bidirectional"});
  return is_among(type, types) || (type.starts_with("Conv") && !type.ends_with("Transpose"));
}

/// Whether its result can be as wide as an input by chance alone.
bool has_own_last_axis(const Call& call) {
  constexpr auto types =
      std::to_array<std::string_view>({"Embedding", "Permute", "Transpose", "Swapaxes", "Dot",
                                       "Matmul", "Einsum", "CategoryEncoding", "OneHot"});
  return is_among(call.type, types);
}

/// Whether it concatenates or stacks along the axis that lies `back` before the last.
bool joins_along(const Call& call, std::int64_t back) {
  if ((!contains(call.type, "Concat") && call.type != "Stack") || call.setting("axis") == nullptr)
    return false;
  const std::int64_t axis = call.setting("axis")->integer();
  return axis == -1 - back || axis == std::ssize(call.shape) - 1 - back;
}

/// Finds the axes, of results and of weights, whose indices stand for the same things. Where a
/// concatenation makes one of them, all have its features.
class FeatureFinder {
 public:
  FeatureFinder(const CallWeights& weights, const KerasLayers& layers)
      : weights_(weights), layers_(layers) {}

  void describe(const std::deque<Call>& calls) {
    for (const Call& call : calls) {
      dimensions_.emplace(&call, sets_.add());
      for (const Call* input : call.inputs) {
        link(call, *input);
        ++uses_[input];
      }
    }
    for (const Call& call : calls) {
      std::vector<Feature> features = features_made_by(call);
      if (!features.empty() && features.size() < most_features)
        features_.try_emplace(root_of(call), std::move(features));
    }
    for (const auto& [axis, dimension] : weight_axes_) {
      const auto found = features_.find(sets_.root_of(dimension));
      if (found != features_.end() && !axis_of(*axis.first, axis.second).has_ids())
        set_axis(*axis.first, axis.second, {Axis::Kind::features, 0, found->second});
    }
  }

 private:
  std::size_t root_of(const Call& call) { return sets_.root_of(dimensions_.at(&call)); }

  void link_axis(Entry& weight, std::size_t axis, const Call& call) {
    if (axis >= weight.tensor.shape().size() || weight.tensor.shape()[axis] != call.width()) return;
    const auto [known, is_new] = weight_axes_.try_emplace({&weight, axis}, dimensions_.at(&call));
    sets_.join(known->second, dimensions_.at(&call));
  }

  void link(const Call& call, const Call& input) {
    const std::vector<Entry*> weights =
        &input == call.inputs[0] ? weights_.of(call) : std::vector<Entry*>();
    if (call.type == "Embedding") {
      if (weights.size() != 1 || weights[0]->tensor.shape().size() != 2) return;
      const Axis ids = ids_of(input, weights[0]->tensor.shape()[0], layers_);
      if (!axis_of(*weights[0], 0).has_ids()) set_axis(*weights[0], 0, ids);
      change_facts(*weights[0], [&](Facts& facts) { facts.axes[0].add_use(ids); });
      return link_axis(*weights[0], 1, call);
    }
    for (Entry* weight : weights) {
      const std::size_t rank = weight->tensor.shape().size();
      if (!makes_units(call.type)) {
        // A norm, or a layer of the user's own, such as a cross layer.
        for (std::size_t axis = 0; axis < rank; ++axis) link_axis(*weight, axis, input);
        continue;
      }
      if (last_segment(place_of(*weight), '/') == "kernel")
        link_axis(*weight, call.type.starts_with("Conv") ? rank - 2 : 0, input);
      if (call.type == "Dense" || call.type.starts_with("Conv")) link_axis(*weight, rank - 1, call);
    }
    if (!makes_units(call.type) && !has_own_last_axis(call) && !joins_along(call, 0) &&
        input.width() == call.width() && call.width() > 1)
      sets_.join(dimensions_.at(&input), dimensions_.at(&call));
  }

  /// Empty unless the call joins features, flattens a stack of them, or encodes tokens.
  std::vector<Feature> features_made_by(const Call& call) {
    if (call.width() <= 0 || call.inputs.empty()) return {};
    if (joins_along(call, 0)) return features_of_parts(call, false, call.width());
    const Json* mode = call.setting("output_mode");
    if (mode != nullptr && mode->type() == JsonType::string && mode->string() != "int")
      return token_features(call);
    const Call* stack = call.inputs[0];
    const Shape& shape = stack->shape;
    if ((call.type != "Flatten" && call.type != "Reshape") || stack->width() <= 0 ||
        shape.size() != call.shape.size() + 1 || stack->width() == call.width())
      return {};
    for (int step = 0;
         stack->inputs.size() == 1 && stack->inputs[0]->shape == shape && step < longest_chain;
         ++step)
      stack = stack->inputs[0];
    if (joins_along(*stack, 1)) return features_of_parts(*stack, true, call.width());
    // Each step of a sequence has the same features.
    std::vector<Feature> repeated;
    const auto own = features_.find(root_of(*call.inputs[0]));
    for (std::int64_t i = 0;
         own != features_.end() && i < shape[shape.size() - 2] && repeated.size() < most_features;
         ++i)
      repeated.insert(repeated.end(), own->second.begin(), own->second.end());
    return repeated;
  }

  std::vector<Feature> token_features(const Call& encoder) const {
    const Axis ids = ids_of(encoder, encoder.width(), layers_);
    std::vector<Feature> features;
    for (const std::string& key : ids.keys)
      features.push_back({formatted("{}:{}", ids.input, key), "", 1});
    return features;
  }

  std::vector<Feature> features_of_parts(const Call& join, bool is_flattened, std::int64_t left) {
    std::map<std::string, int> name_counts;
    for (const Call* part : join.inputs) ++name_counts[derivation_of(*part, false)];
    std::vector<Feature> features;
    for (const Call* part : join.inputs) {
      std::int64_t width = join.type == "Stack" && !is_flattened ? 1 : part->width();
      if (is_flattened && join.type != "Stack" && part->shape.size() > 2 && width > 0) {
        const std::int64_t rows = part->shape[part->shape.size() - 2];
        width = rows > 0 && rows <= left / width ? rows * width : -1;
      }
      if (width <= 0 || width > left || features.size() >= most_features) return {};
      left -= width;
      const auto inner = width == part->width() ? features_.find(root_of(*part)) : features_.end();
      if (inner != features_.end()) {
        features.insert(features.end(), inner->second.begin(), inner->second.end());
        continue;
      }
      features.push_back(feature_of(*part, width, name_counts[derivation_of(*part, false)] > 1));
      features.back().meets_others = has_other_use(*part) || (is_flattened && has_other_use(join));
    }
    return left == 0 ? features : std::vector<Feature>();
  }

  /// Whether a value goes to several calls, since it left its table or its layer.
  bool has_other_use(const Call& value) {
    const Call* call = &value;
    for (int step = 0; step < longest_chain && !call->inputs.empty();
         ++step, call = call->inputs[0]) {
      if (uses_[call] > 1) return true;
      if (call->inputs.size() > 1 || call->type == "Embedding" || makes_units(call->type)) break;
    }
    return false;
  }

  Feature feature_of(const Call& part, std::int64_t width, bool in_full) const {
    const Entry* maker = weights_.maker_of(part);
    if (maker == nullptr) return {derivation_of(part, in_full), "", width};
    return {derivation_of(part, in_full), maker->name, width,
            maker->tensor.shape().back() == width};
  }

  const CallWeights& weights_;
  const KerasLayers& layers_;
  std::unordered_map<const Call*, int> uses_;
  DisjointSets sets_;
  /// The last axis of each call's result, and the axes of weights, as items of the sets.
  std::unordered_map<const Call*, std::size_t> dimensions_;
  std::map<std::pair<Entry*, std::size_t>, std::size_t> weight_axes_;
  /// By the root of a set.
  std::unordered_map<std::size_t, std::vector<Feature>> features_;
};

}  // namespace

void describe_features(const std::deque<Call>& calls, const CallWeights& weights,
                       const KerasLayers& layers) {
  FeatureFinder(weights, layers).describe(calls);
}

}  // namespace tensorgraft::hdf5
