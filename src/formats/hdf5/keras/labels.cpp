// The names of the layers and the variables in a file of Keras 3, which stores them by position.

#include <algorithm>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "formats/hdf5/keras/keras.h"

namespace tensorgraft::hdf5 {
namespace {

using Variables = std::span<Entry* const>;

/// What the variables of a built-in layer are called, if their number tells that.
std::string_view leaves_of_class(std::string_view key, std::size_t count) {
  if (key.ends_with("embedding") && count == 1) return "embeddings";
  if (key.ends_with("cell")) return "kernel recurrent_kernel bias";
  if (key.starts_with("separableconv")) return "depthwise_kernel pointwise_kernel bias";
  if (key.ends_with("dense") || key.starts_with("conv") || key.starts_with("depthwiseconv"))
    return count <= 2 ? "kernel bias" : "";
  if (key == "prelu") return "alpha";
  if (key == "normalization") return "mean variance count";
  if (key == "rmsnormalization") return "scale";
  if (key == "batchnormalization" && count == 2) return "moving_mean moving_variance";
  // A norm leaves out its scale before a ReLU, and its shift to be an RMS norm.
  if (key == "batchnormalization" && count == 3) return "beta moving_mean moving_variance";
  return key.ends_with("normalization") ? "gamma beta moving_mean moving_variance" : "";
}

std::string_view leaves_by_shapes(Variables variables) {
  const Shape& first = variables[0]->tensor.shape();
  const Shape& last = variables.back()->tensor.shape();
  const auto is_like_first = [&](const Entry* one) { return one->tensor.shape() == first; };
  if (first.size() == 1 && variables.size() % 2 == 0 &&
      std::ranges::all_of(variables, is_like_first))
    return "gamma beta moving_mean moving_variance";
  if (variables.size() == 2 && last.size() < first.size()) return "kernel bias";
  return variables.size() > 1 || first.size() < 2 ? "" : first.size() > 2 ? "kernel" : "weight";
}

std::vector<std::string> leaves_of(std::string_view key, Variables variables) {
  std::string_view known = leaves_of_class(key, variables.size());
  if (known.empty()) known = leaves_by_shapes(variables);
  const std::vector<std::string_view> words = split(known, ' ');
  const bool fits = !known.empty() && variables.size() <= words.size();
  std::vector<std::string> leaves;
  for (std::size_t i = 0; i < variables.size(); ++i)
    leaves.emplace_back(fits     ? std::string(words[i])
                        : i == 0 ? "variable"
                                 : "variable_" + std::to_string(i));
  return leaves;
}

/// Keras 2.13 called the list of layers otherwise, and joined paths as the system does.
std::string modern_path(std::string_view path) {
  return replaced(replaced(path, "\\", "/"), "_layer_checkpoint_dependencies", "layers");
}

class LayerNames {
 public:
  LayerNames(const Tree& tree, const Json* config) {
    for (const auto& [group, attributes] : tree.groups) {
      const std::vector<std::string>* name = tree.attribute(group, "name");
      if (name != nullptr && name->size() == 1 && last_segment(group, '/') == variables_group)
        stated_.emplace(parent_of(group, '/'), name->front());
    }
    if (config != nullptr) add_listed(*config, "");
  }

  /// Empty when the files do not tell.
  std::string name_of(std::string_view group) const {
    if (const auto found = stated_.find(group); found != stated_.end()) return found->second;
    const auto found = listed_.find(list_key(group));
    return found != listed_.end() ? found->second : "";
  }

  /// The names of a layer and of those that hold it, below the model. A functional model's own name
  /// is no part of its variables' paths, since it is made after them.
  std::string path_of(std::string_view group, bool with_functional) const {
    std::string path;
    for (; !group.empty(); group = parent_of(group, '/')) {
      const std::string name = name_of(group);
      if (!name.empty() && (with_functional || class_key(last_segment(group, '/')) != "functional"))
        path = path.empty() ? name : child_of(name, path, '/');
    }
    return path;
  }

 private:
  static std::string list_key(std::string_view group) {
    std::string key;
    for (const std::string_view segment : split(group, '/'))
      key.append("/")
          .append(class_key(segment))
          .append(segment.substr(without_serial(segment).size()));
    return key;
  }

  /// Before Keras 3.6 only the config has the names. It lists operations too, which have no group.
  void add_listed(const Json& model, const std::string& key) {
    const auto member = [](const Json* object, std::string_view name, JsonType type) {
      const Json* found =
          object != nullptr && object->type() == JsonType::object ? object->find(name) : nullptr;
      return found != nullptr && found->type() == type ? found : nullptr;
    };
    const Json* layers =
        member(member(&model, "config", JsonType::object), "layers", JsonType::array);
    if (layers == nullptr) return;
    std::map<std::string, int> counts;
    for (const Json& layer : layers->array()) {
      const Json* type = member(&layer, "class_name", JsonType::string);
      const Json* name =
          member(member(&layer, "config", JsonType::object), "name", JsonType::string);
      if (type == nullptr || name == nullptr) continue;
      std::string own = key + "/layers/" + class_key(type->string());
      if (const int count = counts[own]++; count > 0) own += "_" + std::to_string(count);
      listed_.emplace(own, name->string());
      add_listed(layer, own);
    }
  }

  std::map<std::string, std::string, std::less<>> stated_;
  std::map<std::string, std::string> listed_;
};

/// The path of the object whose variable an entry is, if it is one.
std::optional<std::string> owner_of(const std::string& name) {
  const std::string path = modern_path(name);
  const std::string_view list = parent_of(path, '/');
  if (last_segment(list, '/') != variables_group || !parse_unsigned(last_segment(path, '/')))
    return std::nullopt;
  return std::string(parent_of(list, '/'));
}

}  // namespace

std::string class_key(std::string_view name) {
  std::string key = lowercase(without_serial(name));
  std::erase(key, '_');
  return key;
}

bool has_numbered_variables(const Tree& tree) {
  return std::ranges::any_of(tree.entries,
                             [](const Entry& entry) { return owner_of(entry.name).has_value(); });
}

std::map<std::string, std::vector<Entry*>> variables_by_owner(Tree& tree) {
  std::map<std::string, std::vector<Entry*>> owners;
  for (Entry& entry : tree.entries) {
    if (const std::optional<std::string> owner = owner_of(entry.name))
      owners[*owner].push_back(&entry);
  }
  for (auto& [owner, variables] : owners) std::ranges::sort(variables, natural_less, &Entry::name);
  return owners;
}

KerasLayers label_weights(Tree& tree, const Json* config, const Package& package) {
  const LayerNames names(tree, config);
  KerasLayers layers;
  for (const auto& [group, attributes] : tree.groups) {
    const auto asset = package.others.find("assets/" + group + "/vocabulary.txt");
    if (asset != package.others.end())
      layers[names.path_of(group, true)].vocabulary = asset->second;
  }
  for (const auto& [owner, variables] : variables_by_owner(tree)) {
    if (is_training_state(owner)) continue;
    // The group of a layer in the model's list is named after its class. For any other layer, only
    // a default name shows the class.
    const bool is_listed = last_segment(parent_of(owner, '/'), '/') == "layers";
    const std::string own(last_segment(owner, '/'));
    const std::string name = names.name_of(owner);
    const bool is_default = is_keras_default_name(without_serial(name));
    const std::vector<std::string> leaves =
        leaves_of(class_key(is_default && !is_listed ? name : own), variables);
    const std::string path = names.path_of(owner, false);
    const bool is_named = !name.empty() && !owner.empty();
    for (std::size_t i = 0; i < variables.size(); ++i) {
      change_facts(*variables[i], [&, &owner = owner](Facts& facts) {
        facts.place = child_of(owner, leaves[i], '/');
        if (is_named) facts.label = child_of(path, leaves[i], '/');
      });
      layers[names.path_of(owner, true)].weights.push_back(variables[i]->name);
    }
  }
  return layers;
}

}  // namespace tensorgraft::hdf5
