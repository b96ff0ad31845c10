#include "match/model/model.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "base/hash_index.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "match/model/numbered.h"
#include "match/model/orientation.h"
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
    {"running_mean", Leaf::mean, true},
    {"running_var", Leaf::variance, true},
    {"num_batches_tracked", Leaf::count},
    {"gamma", Leaf::weight, true},
    {"beta", Leaf::bias, true},
    {"moving_mean", Leaf::mean, true},
    {"moving_var", Leaf::variance, true},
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

/// The name that says most of what a weight is. A bare position, such as `weights/3`, says nothing.
std::string_view telling_name(const Entry& entry) {
  const Facts& facts = facts_of(entry);
  // Keras' own files call a listed layer after its class, whatever its author called it.
  if (facts.place.starts_with("layers/") && !chosen_label(entry).empty()) return facts.label;
  if (!facts.place.empty()) return facts.place;
  const bool is_bare =
      split_trailing_number(last_segment(variable_path(entry.name), '/')).first.empty();
  return is_bare && contains(facts.label, "/") ? facts.label : entry.name;
}

ParsedName parse_name(std::string_view name, const Shape& shape) {
  name = variable_path(name);
  if (name.ends_with(":0")) name.remove_suffix(2);
  // Flax keeps the tensors of one layer in several collections.
  for (const std::string_view collection : {"params/", "batch_stats/"}) {
    if (name.starts_with(collection)) name.remove_prefix(collection.size());
  }
  // Weight norm's direction stands for the weight.
  for (const std::string_view direction : {".weight_v", ".parametrizations.weight.original1"}) {
    if (name.ends_with(direction) && shape.size() > 1)
      return {name.substr(0, name.size() - direction.size()), spellings.data()};
  }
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
        leaf[leaf.size() - length] == '_' &&
        (spelling.leaf != Leaf::bias || shape.size() == 1 || contains(name, "experts."))) {
      return {name.substr(0, name.size() - length), &spelling};
    }
  }
  return {name, nullptr};
}

/// The length of an ending that all weights have after their last known word, as in `kernel_ema`
/// and `bias_ema`.
std::size_t shared_ending(std::span<const Entry> entries) {
  std::optional<std::string_view> ending;
  for (const Entry& entry : entries) {
    if (entry.role != Role::weight || !leader_of(entry).empty()) continue;
    const std::string_view name = telling_name(entry);
    const std::size_t start = name.find_last_of("_./");
    if (start == std::string_view::npos ||
        parse_name(name, entry.tensor.shape()).spelling != nullptr ||
        parse_name(name.substr(0, start), entry.tensor.shape()).spelling == nullptr ||
        name.substr(start) != ending.value_or(name.substr(start))) {
      return 0;
    }
    ending = name.substr(start);
  }
  return ending.value_or("").size();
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

}  // namespace

std::size_t long_axes(const Shape& shape) {
  return std::ranges::count_if(shape, [](std::int64_t size) { return size != 1; });
}

std::uint64_t hash_of_form(const Layer& layer) {
  std::uint64_t hash = mixed(mixed(1, layer.concepts), static_cast<int>(layer.orientation));
  for (const Weight& weight : layer.weights) {
    if (weight.entry == nullptr) continue;
    hash = mixed(mixed(hash, static_cast<int>(weight.leaf)), static_cast<int>(weight.dtype()));
    for (const std::int64_t size : weight.shape()) hash = mixed(hash, size);
  }
  return mixed(hash, layer.is_bare ? 1 : 0);
}

const Weight& Layer::main() const {
  return *std::ranges::find_if(weights, [](const Weight& one) { return one.entry != nullptr; });
}

bool Layer::is_free() const { return std::ranges::none_of(weights, &Weight::is_taken); }

bool Layer::is_buffer() const {
  const Weight& first = main();
  return any_of(concepts, is::buffer) || first.entry->tensor.elements() <= 1 ||
         (is_bare && !is_floating(first.dtype())) ||
         (first.leaf == Leaf::bias && first.shape().size() > 2);
}

bool Layer::is_matrix() const {
  return has(Leaf::weight) && long_axes(main().shape()) >= 2 && is_essential();
}

bool Layer::is_token_table() const {
  const bool is_embedding = any_of(concepts, is::embedding) || weight_word.starts_with("embedding");
  return is_embedding && main().shape().size() == 2 && !has(Leaf::bias) &&
         !any_of(concepts, is::position | is::segment | is::stem | is::head | is::adapter);
}

Model::Model(const Checkpoint& checkpoint, const Counterparts& by_label)
    : checkpoint_(checkpoint), weights_(checkpoint.all_entries().size()) {
  add_weights(by_label);
  keeps_definition_order_ = looks_defined(weights_, layers_.size());
  std::unordered_map<std::uint64_t, std::pair<Concepts, Concepts>> known;
  for (Layer* layer : layers_) {
    const std::string_view own = leaf_of(layer->path);
    const auto [found, is_new] =
        known.try_emplace(mixed(hash_without_numbers(layer->path), concepts_of_segment(own)));
    if (is_new) {
      found->second = {meaning_of(layer->path).concepts, meaning_of(own).concepts};
    }
    std::tie(layer->concepts, layer->own_concepts) = found->second;
    if (layer->main().shape().size() == 3 && contains(layer->path, "moe"))
      layer->concepts |= is::expert;
  }
  orient(layers_);
  std::unordered_set<std::uint32_t> ties;
  std::unordered_set<std::int64_t> vocabularies;
  for (Layer* layer : layers_) {
    const std::uint32_t tie = layer->main().entry->tie;
    layer->is_alias = tie != 0 && (layer->is_token_table() || !layer->is_output_layer()) &&
                      !ties.insert(tie).second;
    if (layer->is_token_table()) vocabularies.insert(layer->main().shape()[0]);
  }
  if (vocabularies.empty()) return;
  for (Layer* layer : layers_) {
    layer->scores_tokens =
        layer->is_output_layer() && !layer->is_token_table() && layer->is_matrix() &&
        std::ranges::any_of(layer->main().shape(),
                            [&](std::int64_t size) { return vocabularies.contains(size); });
  }
}

Weight* Model::weight_of(const Entry& entry) const {
  return weights_[&entry - checkpoint_.all_entries().data()];
}

std::vector<std::string> free_weights_of(const Model& model) {
  std::vector<std::string> names;
  const Checkpoint& checkpoint = model.checkpoint();
  const auto is_linked = [&](const Entry* entry) {
    const Weight* weight = model.weight_of(*entry);
    return weight == nullptr || !weight->is_free();
  };
  for (const Entry& entry : checkpoint.entries()) {
    if (!is_linked(&entry) && std::ranges::none_of(checkpoint.tied_to(entry), is_linked))
      names.push_back(entry.name);
  }
  return names;
}

void Model::add_weights(const Counterparts& by_label) {
  std::unordered_map<const Entry*, std::string_view> paired;
  std::unordered_set<std::string_view> taken;
  for (const auto& [target, source] : by_label) {
    if (source != nullptr) taken.insert(paired[source] = telling_name(*target));
  }
  const std::size_t ending = shared_ending(checkpoint_.all_entries());
  const auto name_of = [&](const Entry& entry) -> std::string_view {
    const std::string_view own = telling_name(entry);
    if (paired.empty()) return own.substr(0, own.size() - ending);
    if (const auto found = paired.find(&entry); found != paired.end()) return found->second;
    return taken.contains(own) && !facts_of(entry).label.empty() ? facts_of(entry).label : own;
  };
  HashIndex by_path(weights_.size());
  const auto new_layer = [&](std::string_view path, bool is_bare) {
    return layers_.emplace_back(&storage_.emplace_back(
        Layer{.path = path, .position = layers_.size(), .is_bare = is_bare}));
  };
  const auto place = [&](const Entry& entry, Layer* layer, Leaf leaf) {
    Weight& weight = layer->at(leaf);
    weight = {&entry, layer, leaf};
    weights_[&entry - checkpoint_.all_entries().data()] = &weight;
  };
  for (const Entry& entry : checkpoint_.all_entries()) {
    if (entry.role != Role::weight || entry.name.empty() || !leader_of(entry).empty() ||
        facts_of(entry).is_literal)
      continue;
    std::string_view name = name_of(entry);
    // `W_in` and `b_in` are the `W` and the `b` of a layer `in`.
    if (const std::string_view leaf =
            name.substr(std::min(name.find_first_not_of('_', leaf_start(name)), name.size()));
        leaf.size() > 2 && (leaf.starts_with("W_") || leaf.starts_with("b_"))) {
      name = paths_.emplace_back(
          formatted("{}{}.{}", name.substr(0, leaf_start(name)), leaf.substr(2), leaf[0]));
    }
    const auto [path, spelling] = parse_name(name, entry.tensor.shape());
    if (spelling == nullptr) {
      place(entry, new_layer(path, true), Leaf::weight);
      continue;
    }
    const std::size_t position =
        by_path.add(hash_of(path), layers_.size(),
                    [&, path = path](std::size_t other) { return layers_[other]->path == path; });
    Layer* layer = position < layers_.size() ? layers_[position] : new_layer(path, false);
    const Entry* rival = layer->at(spelling->leaf).entry;
    const Entry* stays = &entry;
    if (rival != nullptr) {
      // `weight` beside `scale`: whatever their order, the same one gets a layer of its own.
      const Entry* moves = rival;
      if (parse_name(rival->name, rival->tensor.shape()).spelling < spelling)
        std::swap(stays, moves);
      place(*moves, new_layer(moves->name, true), Leaf::weight);
    }
    place(*stays, layer, spelling->leaf);
    if (stays == &entry && spelling->leaf == Leaf::weight) layer->weight_word = spelling->word;
  }
}

}  // namespace tensorgraft::matching
