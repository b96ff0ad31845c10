#include "formats/hdf5/keras/call_weights.h"

#include "base/names.h"
#include "tensor/impl.h"

namespace tensorgraft::hdf5 {

std::vector<std::string_view> weights_within(const KerasLayers& layers, const std::string& path) {
  std::vector<std::string_view> names;
  const auto add = [&](const KerasLayer& layer) {
    names.insert(names.end(), layer.weights.begin(), layer.weights.end());
  };
  if (const auto own = layers.find(path); own != layers.end()) add(own->second);
  for (auto held = layers.lower_bound(path + "/");
       held != layers.end() && below(held->first, path, '/'); ++held)
    add(held->second);
  return names;
}

CallWeights::CallWeights(const KerasLayers& layers, std::span<Entry> entries) : layers_(layers) {
  for (Entry& entry : entries) by_name_.emplace(entry.name, &entry);
}

std::vector<Entry*> CallWeights::of(const Call& call) const {
  std::vector<Entry*> weights;
  for (const std::string_view name : weights_within(layers_, call.path)) {
    if (const auto found = by_name_.find(name); found != by_name_.end())
      weights.push_back(found->second);
  }
  return weights;
}

Entry* CallWeights::maker_of(const Call& part) const {
  const Call* call = &part;
  for (int step = 0; step < longest_chain; ++step, call = call->inputs[0]) {
    for (Entry* weight : of(*call)) {
      if (weight->tensor.shape().size() > 1 && is_floating(weight->tensor.dtype())) return weight;
    }
    if (call->inputs.size() != 1) break;
  }
  return nullptr;
}

}  // namespace tensorgraft::hdf5
