// The facts that a Keras model's config gives its weights.

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/hash_index.h"
#include "base/names.h"
#include "formats/hdf5/keras/features.h"
#include "formats/hdf5/keras/ids.h"
#include "formats/hdf5/keras/origins.h"

namespace tensorgraft::hdf5 {
namespace {

/// The settings that change what a layer's weights compute, though not their shapes.
std::string settings_of(const Call& call) {
  const Call& owner =
      call.type == "Embedding" && !call.inputs.empty() ? maker_of_ids(*call.inputs[0]) : call;
  std::string text;
  for (const char* name : {"activation", "recurrent_activation", "num_bins", "salt"}) {
    const Json* value = owner.type == "Discretization" ? nullptr : owner.setting(name);
    if (value == nullptr || value->type() == JsonType::object) continue;
    text.append(text.empty() ? "" : ", ").append(name);
    for (const Json& item : value->as_list()) text.append(" ").append(item.scalar_text());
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

/// Adds what tells one use of a layer from another, and what its weights were trained for.
void describe_use(const Call& call, const CallWeights& weights) {
  // Layers of one type on the way from one input are told apart by a `+` for each earlier one.
  std::string input = input_name_of(call);
  for (const Call* before = &call; !input.empty() && !before->inputs.empty();
       before = before->inputs[0]) {
    if (before->inputs[0]->type == call.type) input += "+";
  }
  const std::string settings = settings_of(call);
  for (Entry* weight : weights.of(call)) {
    change_facts(*weight, [&](Facts& facts) {
      if (facts.input.empty()) facts.input = input;
      if (facts.layer_settings.empty()) facts.layer_settings = settings;
    });
  }
  constexpr auto blends =
      std::to_array<std::string_view>({"Multiply", "Average", "Maximum", "Minimum"});
  if (!is_among(call.type, blends) || call.inputs.size() < 2) return;
  for (const Call* factor : call.inputs) {
    if (Entry* maker = weights.maker_of(*factor))
      change_facts(*maker, [](Facts& facts) { facts.scales_others = true; });
  }
}

}  // namespace

void describe_by_config(const Json& config, const KerasLayers& layers, std::span<Entry> entries) {
  const std::deque<Call> calls = calls_of(config);
  const CallWeights weights(layers, entries);
  for (const Call& call : calls) describe_use(call, weights);
  describe_features(calls, weights, layers);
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
