// Which features a Keras model concatenates, and which weights read them.

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/disjoint_sets.h"
#include "base/format.h"
#include "base/hash_index.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "formats/hdf5/keras/ids.h"
#include "formats/hdf5/keras/origins.h"
#include "tensor/impl.h"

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

/// Those that change what a layer's weights compute, though not their shapes.
std::string settings_of(const Call& call) {
  const Call& owner =
      call.type == "Embedding" && !call.inputs.empty() ? maker_of_ids(*call.inputs[0]) : call;
  std::string text;
  for (const char* name : {"activation", "recurrent_activation", "num_bins", "salt"}) {
    const Json* value = owner.type == "Discretization" ? nullptr : owner.setting(name);
    if (value == nullptr || value->type() == JsonType::object) continue;
    text.append(text.empty() ? "" : ", ").append(name);
    for (const Json& item :
         value->type() == JsonType::array ? std::span(value->array()) : std::span(value, 1))
      text.append(" ").append(item.type() == JsonType::string ? item.string() : item.literal());
  }
  return text;
}

/// Where no graph shows which table a vocabulary is for, every table depends on all of them.
void describe_hidden_vocabularies(const KerasLayers& layers, std::span<Entry> entries) {
  if (std::ranges::any_of(entries,
                          [](const Entry& entry) { return !axis_of(entry, 0).keys.empty(); }))
    return;
  std::uint64_t digest = 0;
  for (const auto& [path, layer] : layers) {
    if (const SourcePtr file = layer.vocabulary ? layer.vocabulary() : nullptr)
      digest += hash_of(file->read_string(0, file->size()));
  }
  for (Entry& entry : entries) {
    if (digest == 0 || !place_of(entry).ends_with("/embeddings")) continue;
    change_facts(entry, [&](Facts& facts) {
      facts.layer_settings = formatted("vocabularies {:x}", digest & 0xffffffff);
    });
  }
}

/// Finds the axes, of results and of weights, whose indices stand for the same things. Where a
/// concatenation makes one of them, all have its features.
class ConfigDescriber {
 public:
  ConfigDescriber(const KerasLayers& layers, std::span<Entry> entries) : layers_(layers) {
    for (Entry& entry : entries) by_name_.emplace(entry.name, &entry);
  }

  void describe(std::deque<Call>& calls) {
    for (Call& call : calls) {
      dimensions_.emplace(&call, sets_.add());
      for (const Call* input : call.inputs) {
        link(call, *input);
        ++uses_[input];
      }
    }
    for (const Call& call : calls) {
      describe_use(call);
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

  /// Those of the layer, and of the layers that it holds.
  std::vector<Entry*> weights_of(const Call& call) const {
    std::vector<Entry*> weights;
    const auto add = [&](const KerasLayer& layer) {
      for (const std::string& name : layer.weights) {
        if (const auto found = by_name_.find(name); found != by_name_.end())
          weights.push_back(found->second);
      }
    };
    if (const auto own = layers_.find(call.path); own != layers_.end()) add(own->second);
    for (auto held = layers_.lower_bound(call.path + "/");
         held != layers_.end() && below(held->first, call.path, '/'); ++held)
      add(held->second);
    return weights;
  }

  /// Adds what tells one use of a layer from another, and what its weights were trained for.
  void describe_use(const Call& call) {
    std::string input = input_name_of(call);
    for (const Call* before = &call; !input.empty() && !before->inputs.empty();
         before = before->inputs[0]) {
      if (before->inputs[0]->type == call.type) input += "+";
    }
    const std::string settings = settings_of(call);
    for (Entry* weight : weights_of(call)) {
      change_facts(*weight, [&](Facts& facts) {
        if (facts.input.empty()) facts.input = input;
        if (facts.layer_settings.empty()) facts.layer_settings = settings;
      });
    }
    constexpr auto blends =
        std::to_array<std::string_view>({"Multiply", "Average", "Maximum", "Minimum"});
    if (!is_among(call.type, blends) || call.inputs.size() < 2) return;
    for (const Call* factor : call.inputs) {
      if (Entry* maker = maker_of(*factor))
        change_facts(*maker, [](Facts& facts) { facts.scales_others = true; });
    }
  }

  void link_axis(Entry& weight, std::size_t axis, const Call& call) {
    if (axis >= weight.tensor.shape().size() || weight.tensor.shape()[axis] != call.width()) return;
    const auto [known, is_new] = weight_axes_.try_emplace({&weight, axis}, dimensions_.at(&call));
    sets_.join(known->second, dimensions_.at(&call));
  }

  void link(const Call& call, const Call& input) {
    const std::vector<Entry*> weights =
        &input == call.inputs[0] ? weights_of(call) : std::vector<Entry*>();
    if (call.type == "Embedding") {
      if (weights.size() != 1 || weights[0]->tensor.shape().size() != 2) return;
      if (!axis_of(*weights[0], 0).has_ids())
        set_axis(*weights[0], 0, ids_of(input, weights[0]->tensor.shape()[0], layers_));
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
    std::map<std::string, int> namesakes;
    for (const Call* part : join.inputs) ++namesakes[derivation_of(*part, false)];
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
      features.push_back(feature_of(*part, width, namesakes[derivation_of(*part, false)] > 1));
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

  /// The weight that makes a feature, or null if no layer on its own way has a matrix.
  Entry* maker_of(const Call& part) const {
    const Call* call = &part;
    for (int step = 0; step < longest_chain; ++step, call = call->inputs[0]) {
      for (Entry* weight : weights_of(*call)) {
        if (weight->tensor.shape().size() > 1 && is_floating(weight->tensor.dtype())) return weight;
      }
      if (call->inputs.size() != 1) break;
    }
    return nullptr;
  }

  Feature feature_of(const Call& part, std::int64_t width, bool in_full) const {
    const Entry* maker = maker_of(part);
    if (maker == nullptr) return {derivation_of(part, in_full), "", width};
    return {derivation_of(part, in_full), maker->name, width,
            maker->tensor.shape().back() == width};
  }

  const KerasLayers& layers_;
  std::unordered_map<std::string_view, Entry*> by_name_;
  std::unordered_map<const Call*, int> uses_;
  DisjointSets sets_;
  /// The last axis of each call's result, and the axes of weights, as items of the sets.
  std::unordered_map<const Call*, std::size_t> dimensions_;
  std::map<std::pair<Entry*, std::size_t>, std::size_t> weight_axes_;
  /// By the root of a set.
  std::unordered_map<std::size_t, std::vector<Feature>> features_;
};

}  // namespace

void describe_by_config(const Json& config, const KerasLayers& layers, std::span<Entry> entries) {
  std::deque<Call> calls = calls_of(config);
  ConfigDescriber(layers, entries).describe(calls);
  describe_hidden_vocabularies(layers, entries);
}

}  // namespace tensorgraft::hdf5

namespace tensorgraft {

Checkpoint with_keras_config(const Checkpoint& checkpoint, std::string_view config,
                             const KerasLayers& layers) {
  std::vector<Entry> entries(checkpoint.all_entries().begin(), checkpoint.all_entries().end());
  try {
    hdf5::describe_by_config(Json::parse(config), layers, entries);
  } catch (const Error& error) {
    if (!is_damage(error) && error.kind() != ErrorKind::limit_exceeded) throw;
    return checkpoint;
  }
  return Checkpoint(std::move(entries), checkpoint.traits());
}

}  // namespace tensorgraft
