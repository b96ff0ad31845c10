#include "match/model.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/names.h"
#include "base/text.h"
#include "edit/followers.h"
#include "formats/tensorflow/object_key.h"
#include "match/keras_names.h"
#include "match/numbered.h"
#include "tensor/impl.h"

namespace tensorgraft::matching {
namespace {

struct Spelling {
  std::string_view word;
  Leaf leaf;
  /// Whether it may also end a longer segment, as in `in_proj_weight`.
  bool may_be_suffix = false;
};

constexpr auto spellings = std::to_array<Spelling>({
    {"weight", Leaf::weight, true},
    {"bias", Leaf::bias, true},
    {"kernel", Leaf::weight, true},
    {"weights", Leaf::weight, true},
    {"biases", Leaf::bias, true},
    {"running_mean", Leaf::mean},
    {"running_var", Leaf::variance},
    {"num_batches_tracked", Leaf::count},
    {"gamma", Leaf::weight},
    {"beta", Leaf::bias},
    {"moving_mean", Leaf::mean},
    {"moving_variance", Leaf::variance},
    {"scale", Leaf::weight},
    {"offset", Leaf::bias},
    {"shift", Leaf::bias},
    {"mean", Leaf::mean},
    {"var", Leaf::variance},
    {"variance", Leaf::variance},
    {"embedding", Leaf::weight},
    {"embeddings", Leaf::weight},
    {"w", Leaf::weight},
    {"W", Leaf::weight},
    {"g", Leaf::weight},
    {"b", Leaf::bias},
});

struct ParsedName {
  std::string_view path;
  /// Null for a bare parameter.
  const Spelling* spelling;
};

ParsedName parse_name(std::string_view name, const Shape& shape) {
  if (name.ends_with(tensorflow::variable_suffix))
    name.remove_suffix(tensorflow::variable_suffix.size());
  if (name.ends_with(":0")) name.remove_suffix(2);
  const std::size_t start = leaf_start(name);
  std::string_view leaf = name.substr(start);
  if (leaf.starts_with('_')) leaf.remove_prefix(1);
  for (const Spelling& spelling : spellings) {
    if (leaf == spelling.word) {
      const bool is_table = leaf.starts_with("embedding");
      return {start == 0 && is_table ? name : name.substr(0, std::max<std::size_t>(start, 1) - 1),
              &spelling};
    }
  }
  for (const Spelling& spelling : spellings) {
    const std::size_t length = spelling.word.size() + 1;
    if (spelling.may_be_suffix && leaf.size() > length && leaf.ends_with(spelling.word) &&
        leaf[leaf.size() - length] == '_' && (spelling.leaf != Leaf::bias || shape.size() == 1)) {
      return {name.substr(0, name.size() - length), &spelling};
    }
  }
  return {name, nullptr};
}

/// Sorted names seldom step back, and a model defines the tensors of one layer together.
bool looks_defined(const std::vector<Weight*>& weights, std::size_t layers) {
  std::size_t steps_back = 0;
  std::size_t layer_changes = 0;
  const Weight* last = nullptr;
  for (const Weight* weight : weights) {
    if (weight == nullptr) continue;
    if (last != nullptr) {
      const std::string& name = weight->entry->name;
      if (name < last->entry->name && natural_less(name, last->entry->name)) ++steps_back;
      if (weight->layer != last->layer) ++layer_changes;
    }
    last = weight;
  }
  return 5 * steps_back > layers && layer_changes < layers + (layers / 4);
}

/// What a layer's own shapes say: its bias is as long as its outputs, and a fused projection has
/// more outputs than inputs.
std::optional<Orientation> shown_orientation(const Layer& layer) {
  const Shape& shape = layer.main().shape();
  if (!layer.has(Leaf::weight) || shape.size() != 2 || shape[0] == shape[1]) return std::nullopt;
  std::int64_t outputs = -1;
  if (layer.has(Leaf::bias)) {
    outputs = layer.at(Leaf::bias).entry->tensor.elements();
  } else if (all_of(layer.own_concepts, is::qkv)) {
    outputs = std::max(shape[0], shape[1]);
  }
  if (outputs == shape[0]) return Orientation::outputs_first;
  return outputs == shape[1] ? std::optional(Orientation::outputs_last) : std::nullopt;
}

std::string_view spelled_leaf(const Layer& layer) {
  const Spelling* spelling = parse_name(layer.main().entry->name, layer.main().shape()).spelling;
  return spelling != nullptr ? spelling->word : "";
}

bool is_table(const Layer& layer, std::string_view leaf) {
  if (layer.main().shape().size() != 2 || layer.has(Leaf::bias) || leaf == "kernel") return false;
  return leaf.starts_with("embedding") || any_of(layer.concepts, is::embedding);
}

}  // namespace

std::size_t long_axes(const Shape& shape) {
  return std::ranges::count_if(shape, [](std::int64_t size) { return size != 1; });
}

const Weight& Layer::main() const {
  return *std::ranges::find_if(weights, [](const Weight& one) { return one.entry != nullptr; });
}

bool Layer::is_free() const {
  return std::ranges::none_of(weights, [](const Weight& one) { return one.partner != nullptr; });
}

bool Layer::is_buffer() const {
  const Weight& first = main();
  return any_of(concepts, is::buffer) || first.entry->tensor.elements() <= 1 ||
         (is_bare && !is_floating(first.entry->tensor.dtype())) ||
         (first.leaf == Leaf::bias && first.shape().size() > 2);
}

bool Layer::is_token_table() const {
  return any_of(concepts, is::embedding) && main().shape().size() == 2 && !has(Leaf::bias) &&
         !any_of(concepts, is::position | is::segment | is::stem | is::head | is::adapter);
}

Model::Model(const Checkpoint& checkpoint)
    : checkpoint_(checkpoint), weights_(checkpoint.all_entries().size()) {
  add_weights();
  keeps_definition_order_ = looks_defined(weights_, layers_.size());
  std::unordered_map<std::uint64_t, std::pair<Concepts, Concepts>> known;
  for (Layer* layer : layers_) {
    const auto [found, is_new] = known.try_emplace(hash_without_numbers(layer->path));
    if (is_new) {
      found->second = {meaning_of(layer->path).concepts,
                       meaning_of(layer->path.substr(leaf_start(layer->path))).concepts};
    }
    std::tie(layer->concepts, layer->own_concepts) = found->second;
  }
  orient_layers();
}

Weight* Model::weight_of(const Entry& entry) const {
  return weights_[&entry - checkpoint_.all_entries().data()];
}

void Model::add_weights() {
  std::unordered_map<const Entry*, std::string> keras = names_of_positional_weights(checkpoint_);
  std::unordered_map<std::string_view, Layer*> by_path(weights_.size());
  const auto new_layer = [&](std::string_view path, bool is_bare) {
    return layers_.emplace_back(&storage_.emplace_back(
        Layer{.path = path, .position = layers_.size(), .is_bare = is_bare}));
  };
  const auto place = [&](const Entry& entry, Layer* layer, Leaf leaf) {
    Weight& weight = layer->weights[static_cast<std::size_t>(leaf)];
    weight = {&entry, layer, leaf};
    weights_[&entry - checkpoint_.all_entries().data()] = &weight;
  };
  for (const Entry& entry : checkpoint_.all_entries()) {
    if (entry.role != Role::weight || !leader_of(entry).empty()) continue;
    std::string_view name = entry.name;
    if (const auto given = keras.find(&entry); given != keras.end())
      name = given_names_.emplace_back(std::move(given->second));
    const auto [path, spelling] = parse_name(name, entry.tensor.shape());
    if (spelling == nullptr) {
      place(entry, new_layer(path, true), Leaf::weight);
      continue;
    }
    Layer*& layer = by_path[path];
    if (layer == nullptr) layer = new_layer(path, false);
    const Entry* rival = layer->at(spelling->leaf).entry;
    const Entry* stays = &entry;
    if (rival != nullptr) {
      // `weight` beside `scale`: whatever their order, the same one gets a layer of its own.
      const Entry* leaves = rival;
      if (parse_name(rival->name, rival->tensor.shape()).spelling < spelling)
        std::swap(stays, leaves);
      place(*leaves, new_layer(leaves->name, true), Leaf::weight);
    }
    place(*stays, layer, spelling->leaf);
  }
}

void Model::orient_layers() {
  // Layers of one stack whose weights are spelled alike are stored alike, the square ones too.
  std::map<std::pair<std::string_view, std::string_view>, Orientation> by_stack;
  const auto stack_of = [](const Layer& layer, std::string_view leaf) {
    const std::size_t number = layer.path.find_first_of("0123456789");
    return std::pair(layer.path.substr(0, number == std::string_view::npos ? 0 : number), leaf);
  };
  std::vector<Layer*> unshown;
  for (Layer* layer : layers_) {
    if (long_axes(layer->main().shape()) < 2) continue;
    const std::optional<Orientation> shown = shown_orientation(*layer);
    if (!shown) {
      unshown.push_back(layer);
      continue;
    }
    layer->orientation = *shown;
    layer->is_orientation_shown = true;
    Orientation& vote =
        by_stack.try_emplace(stack_of(*layer, spelled_leaf(*layer)), *shown).first->second;
    if (vote != *shown) vote = Orientation::unknown;
  }
  for (Layer* layer : unshown) {
    const std::string_view leaf = spelled_leaf(*layer);
    const auto vote = by_stack.find(stack_of(*layer, leaf));
    const bool is_matrix = layer->main().shape().size() == 2;
    if (is_table(*layer, leaf) || (layer->is_bare && !is_matrix)) {
      layer->orientation = Orientation::outputs_first;
    } else if (vote != by_stack.end() && is_matrix) {
      layer->orientation = vote->second;
    } else if (leaf == "kernel" || contains(layer->main().entry->name, "/")) {
      layer->orientation = Orientation::outputs_last;
    } else if (!layer->is_bare) {
      layer->orientation = Orientation::outputs_first;
    }
  }
}

const Layer* Model::set_averages_aside() {
  const auto is_average = [](const Layer* layer) { return any_of(layer->concepts, is::average); };
  const std::size_t averages = std::ranges::count_if(layers_, is_average);
  if (averages == 0 || 4 * averages > 3 * layers_.size()) return nullptr;
  const Layer* first = *std::ranges::find_if(layers_, is_average);
  std::erase_if(layers_, is_average);
  return first;
}

}  // namespace tensorgraft::matching
