// The files of Keras 2, whose attributes list the layers and their weights.

#include <algorithm>
#include <unordered_map>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "formats/hdf5/keras/keras.h"

namespace tensorgraft::hdf5 {
namespace {

constexpr std::string_view optimizer_group = "optimizer_weights";

/// A list that is too long for one attribute is cut into `NAME0`, `NAME1` and so on.
std::vector<std::string> list_of(const Tree& tree, std::string_view group,
                                 const std::string& name) {
  if (const std::vector<std::string>* whole = tree.attribute(group, name)) return *whole;
  std::vector<std::string> items;
  for (int i = 0; const auto* part = tree.attribute(group, name + std::to_string(i)); ++i)
    items.insert(items.end(), part->begin(), part->end());
  return items;
}

/// A whole model has its weights in a group, and a file of weights at the root.
std::string_view model_group(const Tree& tree) {
  return list_of(tree, "", "layer_names").empty() ? "model_weights" : "";
}

struct ListedWeight {
  std::string layer;
  std::string path;
  std::string name;
};

std::vector<ListedWeight> listed_weights(const Tree& tree) {
  std::vector<ListedWeight> weights;
  std::map<std::string, int> uses;
  const auto add = [&](std::string_view parent, const std::string& layer) {
    const std::string group = child_of(parent, layer, '/');
    for (const std::string& name : list_of(tree, group, "weight_names")) {
      weights.push_back(
          {layer, child_of(group, name, '/'), std::string(without_output_number(name))});
      ++uses[weights.back().name];
    }
  };
  const std::string_view model = model_group(tree);
  for (const std::string& layer : list_of(tree, model, "layer_names")) add(model, layer);
  add(model, "top_level_model_weights");
  add("", std::string(optimizer_group));
  for (ListedWeight& weight : weights) {
    if (uses[weight.name] > 1) weight.name.insert(0, weight.layer + "/");
  }
  return weights;
}

/// A slot is `[Adam/]m/WEIGHT` from Keras 2.11 on, and `adam/WEIGHT_momentum` in Keras 3, with `_`
/// for each slash. describe() knows the older `Adam/WEIGHT/m`.
class SlotFinder {
 public:
  void add_weight(const Entry& weight) {
    std::string name = weight.name;
    std::ranges::replace(name, '/', '_');
    weights_.emplace(std::move(name), &weight);
  }

  void describe(Entry& state) const {
    const std::vector<std::string_view> segments = split(state.name, '/');
    for (std::size_t i = 1; i < std::min<std::size_t>(segments.size(), 3); ++i)
      link(state, segments[i - 1], state.name.substr(segments[i].data() - state.name.data()));
    const std::string_view last = segments.back();
    for (std::size_t end = last.size();
         (end = last.rfind('_', end - 1)) != std::string_view::npos && end > 0;)
      link(state, last.substr(end + 1), std::string(last.substr(0, end)));
    if (state.role == Role::weight && state.tensor.shape().empty()) state.role = Role::optimizer;
  }

 private:
  void link(Entry& slot, std::string_view kind, std::string weight) const {
    std::ranges::replace(weight, '/', '_');
    const auto found = weights_.find(weight);
    if (slot.role == Role::slot || found == weights_.end()) return;
    slot.role = Role::slot;
    slot.slot = kind;
    slot.variable = found->second->name;
  }

  std::unordered_map<std::string, const Entry*> weights_;
};

}  // namespace

bool has_layer_names(const Tree& tree) {
  return !list_of(tree, model_group(tree), "layer_names").empty();
}

KerasLayers name_by_lists(Tree& tree, Damage& damage) {
  const std::vector<Entry> stored = std::exchange(tree.entries, {});
  const auto ranges = std::exchange(tree.ranges, {});
  std::unordered_map<std::string_view, const Entry*> by_path;
  for (const Entry& entry : stored) by_path.emplace(entry.name, &entry);

  KerasLayers layers;
  SlotFinder slots;
  const std::vector<ListedWeight> listed = listed_weights(tree);
  tree.entries.reserve(listed.size());
  for (const auto& [layer, path, name] : listed) {
    const auto found = by_path.find(path);
    if (found == by_path.end()) {
      if (std::ranges::count(tree.others, path) == 0 && !damage.has_lost(path))
        damage.lose(name, data_loss("its layer lists it, but the file does not hold it"));
      continue;
    }
    Entry& entry = tree.entries.emplace_back(*found->second);
    entry.origin = entry.name = name;
    if (ranges.contains(path)) tree.ranges.emplace(name, ranges.at(path));
    if (layer == optimizer_group) {
      slots.describe(entry);
      continue;
    }
    slots.add_weight(entry);
    // A name starts with those of the models that were being built, which may or may not be there.
    const std::string_view scope = parent_of(name, '/');
    const std::size_t own = ("/" + std::string(scope) + "/").find("/" + layer + "/");
    layers[own != std::string::npos ? std::string(scope.substr(own)) : child_of(layer, scope, '/')]
        .weights.push_back(name);
  }
  return layers;
}

}  // namespace tensorgraft::hdf5
