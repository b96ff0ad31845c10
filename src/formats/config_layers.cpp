// How many layers a config counts, and what it lists for each.

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "checkpoint/lineage.h"
#include "formats/config_update.h"

namespace tensorgraft::model_folder {
namespace {

/// The part of a model that a key of a config, or a stack of layers, belongs to.
enum class ModelPart : std::uint8_t { main, encoder, decoder, vision, audio };

ModelPart part_named_by(std::string_view path) {
  if (contains(path, "vis")) return ModelPart::vision;
  if (contains(path, "audio")) return ModelPart::audio;
  if (contains(path, "decoder")) return ModelPart::decoder;
  return contains(path, "encoder") ? ModelPart::encoder : ModelPart::main;
}

/// A stack of the folder as it was opened, and what the edits have made of it.
struct EditedStack {
  std::string_view name;
  const std::map<std::int64_t, Outline::Layer>* old;
  std::int64_t old_count;
  /// For each new number: the old one.
  std::map<std::int64_t, std::int64_t> origins{};
  /// By their old numbers and names.
  std::map<std::int64_t, Outline::Layer> kept{};

  bool loses_blocks() const {
    return std::ranges::any_of(kept, [&](const auto& layer) {
      const auto before = old->find(layer.first);
      return before != old->end() && layer.second.blocks.size() < before->second.blocks.size();
    });
  }
  /// Whether a layer loses a module that another keeps.
  bool loses_modules() const {
    std::set<std::uint64_t> anywhere;
    for (const auto& [number, layer] : kept)
      anywhere.insert(layer.modules.begin(), layer.modules.end());
    return std::ranges::any_of(kept, [&](const auto& layer) {
      const auto is_lost = [&](std::uint64_t module) {
        return anywhere.contains(module) &&
               !std::ranges::binary_search(layer.second.modules, module);
      };
      return old->contains(layer.first) &&
             std::ranges::any_of(old->at(layer.first).modules, is_lost);
    });
  }
  /// Whether a number that stood for one kind of layer now stands for another.
  bool mixes_kinds() const {
    return std::ranges::any_of(origins, [&](const auto& pair) {
      return old->contains(pair.first) && old->contains(pair.second) &&
             old->at(pair.first).names != old->at(pair.second).names;
    });
  }

  std::int64_t count() const { return origins.rbegin()->first + 1; }
  bool is_changed() const {
    return origins.size() != old->size() ||
           std::ranges::any_of(origins, [](const auto& pair) { return pair.first != pair.second; });
  }
};

/// Leaves out a stack that is gone, or whose layers went to several.
std::vector<EditedStack> edited_stacks(const Checkpoint& checkpoint, const Outline& before) {
  std::map<std::string_view, EditedStack> stacks;
  std::map<std::string_view, std::set<std::string_view>> new_names;
  for (const Entry& entry : checkpoint.entries()) {
    const std::optional<LayerNumber> from = LayerNumber::in(entry.origin.view());
    const std::optional<LayerNumber> to = LayerNumber::in(entry.name);
    if (!from || !to) continue;
    // A layer of another checkpoint has a prefix in its origin, and may have joined a stack.
    auto old = before.layers.find(from->stack);
    if (old == before.layers.end() && from->stack.ends_with(to->stack))
      old = before.layers.find(to->stack);
    if (old == before.layers.end()) continue;
    const std::int64_t old_count = old->second.rbegin()->first + 1;
    EditedStack& stack =
        stacks.try_emplace(old->first, EditedStack{old->first, &old->second, old_count})
            .first->second;
    stack.origins.emplace(to->number, from->number);
    stack.kept[from->number].add(*from);
    // A tensor that was joined or computed from others keeps them too.
    for (const Region& region : entry.lineage ? regions_of(entry) : std::vector<Region>()) {
      const std::optional<LayerNumber> part = LayerNumber::in(region.source.view());
      if (part && part->stack == from->stack && part->number == from->number)
        stack.kept[part->number].add(*part);
    }
    new_names[old->first].insert(to->stack);
  }
  std::vector<EditedStack> kept;
  for (auto& [name, stack] : stacks) {
    if (new_names[name].size() == 1) kept.push_back(std::move(stack));
  }
  return kept;
}

void doubt_stack(ConfigUpdate& update, const EditedStack& stack, std::string_view what) {
  update.doubt({}, formatted("the layers in {} {}, and it is not clear how config.json would say "
                             "that. A loader fills what it misses at random",
                             in_quotes(parent_of(stack.name, '.')), what));
}

/// Whether a key of the config counts this stack's layers. A key that names no part of the model
/// counts those of the encoder, and of each part that has no key of its own.
bool describes(const ConfigMember& count, const EditedStack& stack,
               std::span<const ConfigMember> counts) {
  const ModelPart part = part_named_by(stack.name);
  const auto names_it = [&](const ConfigMember& one) { return part_named_by(one.path) == part; };
  return count.equals(stack.old_count) && !contains(stack.name, "conv_") &&
         (names_it(count) ||
          (part_named_by(count.path) == ModelPart::main &&
           (part == ModelPart::encoder || std::ranges::none_of(counts, names_it))));
}

void update_count(ConfigUpdate& update, const ConfigMember& count, const EditedStack& stack,
                  std::span<const EditedStack* const> all) {
  if (std::ssize(stack.origins) != stack.count()) {
    return update.doubt(
        {}, formatted("the numbers of the layers in {} now have a gap, which a loader fills at "
                      "random. Close it, as with --rename '{}{{i:N..}}.*' '{}{{i-1}}.*'",
                      in_quotes(parent_of(stack.name, '.')), printable(stack.name),
                      printable(stack.name)));
  }
  if (std::ranges::count(all, stack.count(), &EditedStack::count) != std::ssize(all)) {
    return update.doubt(
        {}, formatted("{} in config.json counts the layers of several stacks, which now differ",
                      in_quotes(count.path)));
  }
  update.values[count.value] = std::to_string(stack.count());
  // Such as layer_types, which has an item for each layer.
  bool lists_kinds = false;
  for (const Json& list : count.parent->object()) {
    const bool is_by_layer =
        list.type() == Json::Type::array && std::ssize(list.array()) == stack.old_count &&
        (contains(list.key(), "layer") || contains(list.key(), "block")) &&
        !contains(list.key(), "mlp_only") && !contains(list.key(), "cross_attention");
    if (is_by_layer) update.kept_items[&list] = stack.origins;
    lists_kinds |= is_by_layer;
  }
  if (!lists_kinds && stack.mixes_kinds())
    doubt_stack(update, stack, "are of several kinds, which move");
}

}  // namespace

void update_layers(ConfigUpdate& update) {
  const std::vector<EditedStack> stacks = edited_stacks(update.checkpoint, update.before);
  // Only transformers' configs are known to describe every layer.
  const bool is_complete = update.config.find("model_type") != nullptr;
  for (const EditedStack& stack : stacks) {
    if (is_complete && stack.loses_blocks()) doubt_stack(update, stack, "lose numbered parts");
    if (is_complete && stack.loses_modules())
      doubt_stack(update, stack, "lose modules that others keep");
  }
  if (std::ranges::none_of(stacks, &EditedStack::is_changed)) return;
  std::vector<ConfigMember> counts = update.members;
  std::erase_if(counts, [](const ConfigMember& member) {
    return !member.is(
        "num_hidden_layers num_layers n_layer n_layers depth num_blocks encoder_layers "
        "decoder_layers num_encoder_layers num_decoder_layers");
  });
  for (const ConfigMember& count : counts) {
    std::vector<const EditedStack*> own;
    for (const EditedStack& stack : stacks) {
      if (describes(count, stack, counts)) own.push_back(&stack);
    }
    const auto changed = std::ranges::find_if(own, &EditedStack::is_changed);
    if (changed != own.end()) update_count(update, count, **changed, own);
  }
  for (const EditedStack& stack : stacks) {
    const auto counts_it = [&](const ConfigMember& count) {
      return describes(count, stack, counts);
    };
    if (is_complete && stack.origins.size() != stack.old->size() &&
        std::ranges::none_of(counts, counts_it))
      doubt_stack(update, stack, "change in number");
  }
}

}  // namespace tensorgraft::model_folder
