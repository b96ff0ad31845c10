#include <algorithm>
#include <map>
#include <optional>

#include "base/format.h"
#include "base/text.h"
#include "match/layout/layout.h"

namespace tensorgraft::matching {
namespace {

/// PEFT keeps a trained copy of a module beside the original.
constexpr std::string_view trained_copy = "modules_to_save.default.";
constexpr std::string_view frozen_copy = "original_module.";
/// Fewer layers may be alike by chance.
constexpr std::size_t smallest_network = 20;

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
    if (original != nullptr)
      copies.push_back({layer, original,
                        any_of(layer->concepts, is::average) ||
                            contains(layer->main().entry->name, trained_copy)});
    return original != nullptr;
  });
}

}  // namespace tensorgraft::matching
