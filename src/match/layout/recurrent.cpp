#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/text.h"
#include "match/layout/layout.h"

namespace tensorgraft::matching {
namespace {

constexpr std::string_view torch_state = "weight_hh";
constexpr std::string_view keras_state = "recurrent_kernel";

/// The weight whose name has `other` in place of `word`, or null.
Weight* sibling_of(const Model& model, const Weight& weight, std::string_view word,
                   std::string_view other) {
  std::string name = weight.entry->name;
  const Entry* entry = model.checkpoint().find(name.replace(name.rfind(word), word.size(), other));
  return entry != nullptr ? model.weight_of(*entry) : nullptr;
}

}  // namespace

Links links_of_cell(const Sides<const Model*>& models, const Link& state) {
  const bool is_from_torch = contains(state.sources[0]->entry->name, torch_state);
  Weight* torch = (is_from_torch ? state.sources : state.targets)[0];
  Weight* keras = (is_from_torch ? state.targets : state.sources)[0];
  if (!contains(torch->entry->name, torch_state) || !contains(keras->entry->name, keras_state) ||
      torch->shape().size() != 2 || torch->shape()[1] == 0)
    return {};
  const auto in_torch = [&](std::string_view name) {
    return sibling_of(*models[is_from_torch ? 0 : 1], *torch, torch_state, name);
  };
  const auto in_keras = [&](std::string_view name) {
    return sibling_of(*models[is_from_torch ? 1 : 0], *keras, keras_state, name);
  };
  const std::int64_t rows = torch->shape()[0];
  const bool is_gru = rows == 3 * torch->shape()[1];
  // An LSTM has its gates in one order in both. A GRU has the reset gate first only in torch.
  const auto gates = [&](std::size_t axis) {
    return is_gru ? Steps{reorder_step(axis, std::array<std::size_t, 3>{1, 0, 2})} : Steps();
  };
  Links links;
  const auto link = [&](const std::vector<Weight*>& torchs, Weight* own, Recipe recipe) {
    const auto transform = std::make_shared<const Transform>(
        Transform{.recipe = std::move(recipe),
                  .evidence = "the gates of a recurrent layer, as torch and Keras store them",
                  .is_arranged = true});
    links.push_back(is_from_torch ? Link{torchs, {own}, transform}
                                  : Link{{own}, torchs, transform});
  };
  for (const auto& [a, b] :
       {std::pair(torch, keras), std::pair(in_torch("weight_ih"), in_keras("kernel"))}) {
    if (a == nullptr || b == nullptr || a->shape() != Shape(b->shape().rbegin(), b->shape().rend()))
      return {};
    link({a}, b, {{{permute_step({1, 0})}}, {gates(is_from_torch ? 1 : 0)}});
  }
  const std::vector<Weight*> biases{in_torch("bias_ih"), in_torch("bias_hh")};
  Weight* bias = in_keras("bias");
  if (bias == nullptr && biases[0] == nullptr) return links;
  // Keras has the sum of torch's two biases, except in a GRU. One that has a single bias applies
  // its reset gate earlier than torch's does.
  if (bias == nullptr || std::ranges::count(biases, nullptr) > 0 ||
      bias->shape() != (is_gru ? Shape{2, rows} : Shape{rows}))
    return {};
  const Steps as_row{reshape_step({1, rows})};
  const Steps as_vector{reshape_step({rows})};
  const Steps summed = is_gru ? gates(1) : Steps{compute_step("sum([<],0)"), as_vector[0]};
  const Steps spread =
      is_gru ? gates(1) : Steps{compute_step("transpose(ones(1,1)-arange(2))*[<]")};
  link(biases, bias,
       is_from_torch ? Recipe{{as_row, as_row}, {summed}, 0, {1, 1}}
                     : Recipe{{spread}, {as_vector, as_vector}, 0, {1, 1}});
  return links;
}

void link_recurrent(const Model& source, const Model& target, Links& links) {
  Links cells;
  for (const Link& link : links) {
    if (!link.is_sure() || !link.is_single() || !any_of(link.to().own_concepts, is::state))
      continue;
    std::ranges::move(links_of_cell({&source, &target}, link), std::back_inserter(cells));
  }
  std::unordered_set<const Weight*> weights;
  for (const Link& link : cells) {
    weights.insert(link.sources.begin(), link.sources.end());
    weights.insert(link.targets.begin(), link.targets.end());
  }
  std::erase_if(links, [&](const Link& link) {
    const bool is_replaced = weights.contains(link.sources[0]) || weights.contains(link.targets[0]);
    if (is_replaced && link.is_sure()) link.mark_taken(false);
    return is_replaced;
  });
  for (Link& link : cells) add(links, std::move(link));
}

}  // namespace tensorgraft::matching
