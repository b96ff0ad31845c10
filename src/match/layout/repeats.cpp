#include <algorithm>
#include <unordered_map>

#include "base/format.h"
#include "checkpoint/facts.h"
#include "checkpoint/lookup.h"
#include "checkpoint/settings.h"
#include "match/layout/layout.h"

namespace tensorgraft::matching {
namespace {

/// With more free tables than this, they are not compared each with each.
constexpr std::size_t most_tables = 256;

class Repeats {
 public:
  explicit Repeats(Links& links) : links_(links) {
    for (const Link& link : links) {
      if (!link.is_sure()) continue;
      for (const Weight* weight : link.targets) sources_[weight] = link.sources[0];
    }
  }

  Weight* source_of(const Weight* target) const {
    const auto found = sources_.find(target);
    return found != sources_.end() ? found->second : nullptr;
  }

  void repeat(const Weight* original, Weight* again, Transform transform) {
    if (original == nullptr || !again->is_free() || source_of(original) == nullptr) return;
    add(links_, {{source_of(original)},
                 {again},
                 std::make_shared<const Transform>(std::move(transform)),
                 0,
                 original});
  }

 private:
  Links& links_;
  std::unordered_map<const Weight*, Weight*> sources_;
};

void link_length(const Model& target, Layer& layer, Repeats& repeats) {
  const Entry& length = *layer.main().entry;
  const Entry* direction =
      relation_of(length) == Relation::factor ? target.checkpoint().find(length.variable) : nullptr;
  const Weight* source =
      direction != nullptr ? repeats.source_of(target.weight_of(*direction)) : nullptr;
  if (source == nullptr || length.name.ends_with("_mask") ||
      !source->entry->name.ends_with("weight"))
    return;
  repeats.repeat(
      target.weight_of(*direction), &layer.at(Leaf::weight),
      {{.after = {steps_to_length(length.tensor.shape())}}, "the lengths of weight norm"});
}

/// Where the target cannot say what is tied, an output layer or a second table with no source of
/// its own is taken to be.
void link_tied(const Model& source, const Model& target, Repeats& repeats) {
  const Checkpoint& into = target.checkpoint();
  std::vector<Weight*> free;
  std::vector<Weight*> by_token;
  for (Layer* layer : target.layers()) {
    for (Weight& weight : layer->weights) {
      if (weight.is_free() && weight.entry->tie != 0) {
        for (const Entry* tied : into.tied_to(*weight.entry))
          repeats.repeat(target.weight_of(*tied), &weight, {.evidence = "tied in the target"});
      }
      if (weight.entry != nullptr && (layer->is_token_table() || layer->is_output_layer()))
        (weight.is_free() ? free : by_token).push_back(&weight);
    }
  }
  if (free.size() > most_tables || by_token.size() > most_tables) return;
  const std::vector<Weight*> linked = by_token;
  std::erase_if(by_token, [&](const Weight* weight) {
    const auto has_its_rows = [&](const Weight* table) {
      return table == weight
                 ? table->layer->is_token_table()
                 : table->layer->is_token_table() && weight->shape() == Shape{table->shape()[0]};
    };
    return repeats.source_of(weight) == nullptr || repeats_a_tie(into, *weight->entry) ||
           std::ranges::none_of(linked, has_its_rows);
  });
  const auto ties = [](const Checkpoint& model) {
    return model.traits().settings && model.traits().settings->tied_embeddings == true;
  };
  const auto unties = [](const Checkpoint& model) {
    return model.traits().settings && model.traits().settings->tied_embeddings == false;
  };
  for (Weight* weight : free) {
    const auto has_shape = [&](const Weight* other) {
      return std::ranges::is_permutation(other->shape(), weight->shape());
    };
    if (std::ranges::count_if(by_token, has_shape) != 1) continue;
    const Weight* first = *std::ranges::find_if(by_token, has_shape);
    const Entry& table = *repeats.source_of(first)->entry;
    if (std::ranges::any_of(source.layers(), [&](const Layer* rival) {
          const Weight& own = rival->at(first->leaf);
          return (rival->is_output_layer() || (rival->is_matrix() && !rival->is_token_table())) &&
                 own.is_free() && (table.tie == 0 || own.entry->tie != table.tie) &&
                 own.entry->tensor.elements() == table.tensor.elements();
        }))
      continue;
    Transform transform{.evidence = "the only source with a row for each token"};
    if (first->shape() != weight->shape()) transform.recipe.after = {{permute_step({1, 0})}};
    if (ties(into) || ties(source.checkpoint())) {
      transform.evidence = "tied, as the settings say";
    } else if ((into.traits().format.empty() || table.tie != 0) && !unties(into)) {
      // A checkpoint, or a spec that `ls` wrote, would have said so.
      transform.questions.push_back(
          {"right only if the model ties these, which shapes cannot show"});
    } else {
      transform.doubt = "right only if the model ties these, and the target does not";
    }
    repeats.repeat(first, weight, std::move(transform));
  }
}

}  // namespace

Steps steps_to_length(const Shape& length) {
  std::string norm = "norm([<]";
  for (std::size_t axis = 0; axis < length.size(); ++axis) {
    if (length[axis] == 1) norm += formatted(",{}", axis);
  }
  return {compute_step(norm + ")"), reshape_step(length)};
}

void link_repeats(const Model& source, const Model& target, const Originals& originals,
                  Links& links) {
  const auto is_open = [](const Layer* layer) {
    return std::ranges::any_of(layer->weights, &Weight::is_free);
  };
  if (std::ranges::none_of(target.layers(), is_open)) return;
  Repeats repeats(links);
  for (const auto& [copy, original, is_usual] : originals.copies) {
    Transform transform{.evidence = "the target has this network twice"};
    if (!is_usual)
      transform.questions.push_back(
          {"the target has this network twice, and both are filled alike"});
    for (const Leaf leaf : leaves) repeats.repeat(&original->at(leaf), &copy->at(leaf), transform);
  }
  for (Layer* layer : target.layers()) link_length(target, *layer, repeats);
  link_tied(source, target, repeats);
}

}  // namespace tensorgraft::matching
