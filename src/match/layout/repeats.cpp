#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "checkpoint/settings.h"
#include "match/layout/layout.h"

namespace tensorgraft::matching {
namespace {

/// PEFT keeps a trained copy of a module beside the original.
constexpr std::string_view trained_copy = "modules_to_save.default.";
constexpr std::string_view frozen_copy = "original_module.";
/// Fewer layers may be alike by chance.
constexpr std::size_t smallest_network = 20;
/// With more free tables than this, they are not compared each with each.
constexpr std::size_t most_tables = 256;

bool has(const Model& model, std::string_view text) {
  return std::ranges::any_of(model.layers(), [&](const Layer* layer) {
    return contains(std::string(layer->path) + ".", text);
  });
}

bool has(const Model& model, Concepts concepts) {
  return std::ranges::any_of(model.layers(),
                             [&](const Layer* layer) { return any_of(layer->concepts, concepts); });
}

/// The layer of the same shape whose name has `other` in place of the first `text`, or null.
Layer* twin_of(const Model& model, const Layer& layer, std::string_view text,
               std::string_view other) {
  const std::string& name = layer.main().entry->name;
  const std::size_t at = name.find(text);
  const Entry* entry =
      at != std::string::npos
          ? model.checkpoint().find(std::string(name).replace(at, text.size(), other))
          : nullptr;
  const Weight* weight = entry != nullptr ? model.weight_of(*entry) : nullptr;
  return weight != nullptr && weight->shape() == layer.main().shape() ? weight->layer : nullptr;
}

/// The scopes of a model that hold the same network, as a student's and its teacher's do: the copy
/// and then the original. Empty if it has none.
std::optional<Sides<std::string_view>> twin_scopes(const Model& model) {
  std::map<std::string_view, std::vector<const Layer*>> scopes{{"", {}}};
  for (const Layer* layer : model.layers()) {
    const std::string_view name = layer->main().entry->name;
    for (std::size_t end = 0; end < name.size() && !is_digit(name[end]); ++end) {
      if (is_separator(name[end])) scopes[name.substr(0, end + 1)].push_back(layer);
    }
  }
  std::erase_if(scopes, [&](const auto& scope) {
    return !scope.first.empty() && 4 * scope.second.size() < model.layers().size();
  });
  const auto is_average = [](std::string_view scope) {
    return any_of(meaning_of(scope).concepts, is::average);
  };
  for (const auto& [copy, layers] : scopes) {
    for (const auto& [original, others] : scopes) {
      const bool is_copy = is_average(copy) ? !is_average(original)
                                            : original < copy && !is_average(original) &&
                                                  layers.size() >= smallest_network;
      if (is_copy && !contradict(meaning_of(copy).concepts, meaning_of(original).concepts) &&
          std::ranges::all_of(layers, [&](const Layer* layer) {
            return twin_of(model, *layer, copy, original) != nullptr;
          }))
        return Sides<std::string_view>{copy, original};
    }
  }
  return std::nullopt;
}

class Repeats {
 public:
  explicit Repeats(Links& links) : links_(links) {
    for (const Link& link : links) {
      for (const Weight* weight :
           link.is_sure() ? std::span(link.targets) : std::span<Weight* const>())
        sources_[weight] = link.sources[0];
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

/// Weight norm's length is the norm of its direction along the axes where it has size 1.
void link_length(const Model& target, Layer& layer, Repeats& repeats) {
  const Entry& length = *layer.main().entry;
  const Entry* direction =
      relation_of(length) == Relation::factor ? target.checkpoint().find(length.variable) : nullptr;
  const Weight* source =
      direction != nullptr ? repeats.source_of(target.weight_of(*direction)) : nullptr;
  if (source == nullptr || length.name.ends_with("_mask") ||
      !source->entry->name.ends_with("weight"))
    return;
  std::string norm = "norm([<]";
  for (std::size_t axis = 0; axis < length.tensor.shape().size(); ++axis) {
    if (length.tensor.shape()[axis] == 1) norm += formatted(",{}", axis);
  }
  repeats.repeat(target.weight_of(*direction), &layer.at(Leaf::weight),
                 {{.after = {{compute_step(norm + ")"), reshape_step(length.tensor.shape())}}},
                  "the lengths of weight norm"});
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

Originals::Originals(const Model& source, const Model& target, std::vector<std::string>& notes)
    : scopes{Scope{source.layers(), "", source.keeps_definition_order()},
             Scope{target.layers(), "", target.keeps_definition_order()}} {
  const auto is_average = [](const Layer* layer) { return any_of(layer->concepts, is::average); };
  const std::size_t averages = std::ranges::count_if(source.layers(), is_average);
  if (averages > 0 && 4 * averages <= 3 * source.layers().size() && !has(target, is::average)) {
    notes.push_back(formatted(
        "the source also has moving averages, such as {}; to take those, select them with --root",
        in_quotes((*std::ranges::find_if(source.layers(), is_average))->main().entry->name)));
    std::erase_if(scopes[0].layers, is_average);
  }
  if (has(source, is::adapter) && !has(target, is::adapter))
    notes.emplace_back("the source has adapters that the target lacks; they are not merged in");

  const bool are_copies_trained = has(source, trained_copy);
  if (are_copies_trained && !has(target, trained_copy))
    std::erase_if(scopes[0].layers, [&](const Layer* layer) {
      return twin_of(source, *layer, frozen_copy, trained_copy) != nullptr;
    });
  std::optional<Sides<std::string_view>> twins = twin_scopes(target);
  const auto is_in_source = [&](std::string_view scope) {
    return !scope.empty() && has(source, scope);
  };
  if (twins &&
      (twin_scopes(source) || is_in_source((*twins)[0]) ||
       (is_in_source((*twins)[1]) && !any_of(meaning_of((*twins)[0]).concepts, is::average))))
    twins.reset();
  std::erase_if(scopes[1].layers, [&](Layer* layer) {
    Layer* original =
        are_copies_trained ? nullptr : twin_of(target, *layer, trained_copy, frozen_copy);
    if (twins && layer->main().entry->name.starts_with((*twins)[0]))
      original = twin_of(target, *layer, (*twins)[0], (*twins)[1]);
    if (original != nullptr) copies.emplace_back(layer, original);
    return original != nullptr;
  });
}

void link_repeats(const Model& source, const Model& target, const Originals& originals,
                  Links& links) {
  const auto is_open = [](const Layer* layer) {
    return std::ranges::any_of(layer->weights, &Weight::is_free);
  };
  if (std::ranges::none_of(target.layers(), is_open)) return;
  Repeats repeats(links);
  for (const auto& [copy, original] : originals.copies) {
    Transform transform{.evidence = "the target has this network twice"};
    // A moving average does start as a copy of its network, and so does PEFT's.
    if (!any_of(copy->concepts, is::average) && !contains(copy->main().entry->name, trained_copy))
      transform.questions.push_back(
          {"the target has this network twice, and both are filled alike"});
    for (const Leaf leaf : leaves) repeats.repeat(&original->at(leaf), &copy->at(leaf), transform);
  }
  for (Layer* layer : target.layers()) link_length(target, *layer, repeats);
  link_tied(source, target, repeats);
}

}  // namespace tensorgraft::matching
