#include "port/search/linking.h"

#include "base/box.h"
#include "base/format.h"
#include "match/layout/layout.h"
#include "match/layout/tensors.h"

namespace tensorgraft::porting {
namespace {

using matching::Recipe;

std::size_t input_axis(const Site& site) {
  return site.layer.orientation == matching::Orientation::outputs_last
             ? site.main().shape().size() - 2
             : 1;
}

/// Some models have no bias for their keys. The part before each such gap is padded with zeros.
std::optional<Link> bias_with_gaps(const Pairing& pairing, const Recipe& of_weights) {
  Weight* target = pairing.targets[0]->at(Leaf::bias);
  if (pairing.sources.size() < 2 || target == nullptr || target->shape().size() != 1 ||
      pairing.sources[0]->at(Leaf::bias) == nullptr)
    return std::nullopt;
  Link link{{}, {target}, nullptr};
  Recipe recipe{{}};
  for (std::size_t part = 0; part < pairing.sources.size(); ++part) {
    if (Weight* bias = pairing.sources[part]->at(Leaf::bias)) {
      link.sources.push_back(bias);
      recipe.before.emplace_back();
      recipe.sizes.push_back(of_weights.sizes[part]);
    } else {
      recipe.before.back() = {
          matching::resize_step({recipe.sizes.back() += of_weights.sizes[part]})};
    }
  }
  if (link.sources.size() == 1) recipe.sizes.clear();
  link.transform = shown_by_running(std::move(recipe));
  return link;
}

/// Makes the link of one bias give its sum with another of the same size.
Link with_second_bias(Link bias, Weight& second) {
  Recipe& recipe = bias.own_transform().recipe;
  const std::int64_t rows = second.entry->tensor.elements();
  matching::Steps steps{matching::compute_step("sum([<],0)"), matching::reshape_step({rows})};
  for (const matching::Steps& own : {recipe.before[0], recipe.after[0]})
    steps.insert(steps.end(), own.begin(), own.end());
  const matching::Steps as_row{matching::reshape_step({1, rows})};
  recipe = {{as_row, as_row}, {steps}, 0, {1, 1}};
  bias.sources.push_back(&second);
  return bias;
}

}  // namespace

Links links_of(const Pairing& pairing, Pairings& pairings, const Links& made) {
  Links links;
  for (const Leaf leaf : pairing.sources.empty() ? std::span<const Leaf>() : matching::leaves) {
    const matching::Fit* fit = pairings.fit(pairing, leaf);
    const matching::Recipe* recipe = fit != nullptr ? &fit->recipe : nullptr;
    if (leaf == Leaf::weight && pairing.of_weight) recipe = &*pairing.of_weight;
    if (recipe == nullptr) {
      if (leaf != Leaf::bias || links.empty()) continue;
      if (std::optional<Link> bias = bias_with_gaps(pairing, links[0].recipe()))
        links.push_back(*bias);
      continue;
    }
    Link link{{}, {}, shown_by_running(*recipe)};
    for (const Site* site : pairing.sources) link.sources.push_back(site->at(leaf));
    for (const Site* site : pairing.targets) link.targets.push_back(site->at(leaf));
    if (!std::ranges::all_of(link.targets, &Weight::is_free)) continue;
    if (!std::ranges::all_of(link.sources, &Weight::is_free)) {
      const auto first = std::ranges::find(made, link.sources, &Link::sources);
      if (!link.is_single() || first == made.end() || !first->is_single() ||
          !first->recipe().before[0].empty() || !first->recipe().after[0].empty())
        continue;
      link.original = first->targets[0];
    }
    links.push_back(std::move(link));
  }
  return links;
}

bool is_misfit(const Link& link) {
  return link.original == nullptr && !std::ranges::equal(matching::made_by(link), link.targets, {},
                                                         &Tensor::shape, &Weight::shape);
}

std::optional<Shape> parts_of(const Links& links) {
  std::optional<Shape> parts;
  for (const Link& link : links) {
    const Recipe& recipe = link.recipe();
    Shape own = recipe.sizes;
    if (link.is_single()) {
      const Shape shape = matching::prepared_sources(link, recipe, 0)[0].shape();
      own = {recipe.axis < shape.size() ? shape[recipe.axis] : 0};
    }
    if (link.original != nullptr || own != parts.value_or(own)) return std::nullopt;
    parts = own;
  }
  return parts;
}

matching::Step step_for(const Agreement& agreement, const Shape& shape, std::size_t axis) {
  if (!agreement.blocks.empty())
    return matching::recut_step(axis, {agreement.blocks, agreement.order});
  Shape sizes = agreement.swapped;
  sizes.insert(sizes.begin(), shape[axis] / element_count(sizes));
  return matching::regroup_step(shape, axis, sizes);
}

void reorder_inputs(Links& links, const Site& target, const Sites& sites, std::int64_t width,
                    const std::function<matching::Step(const Shape&, std::size_t)>& make) {
  for (Link& link : links) {
    for (std::size_t i = 0; i < link.targets.size() && link.stacked == 0; ++i) {
      const Weight* weight = link.targets[i];
      const Site* site = sites.first_use(weight);
      const Shape& shape = weight->shape();
      if (site == nullptr || site->origin != target.origin || weight == site->state) continue;
      if (site->mixes() &&
          (weight != &site->main() || matching::long_axes(shape) > 2 || shape.size() < 2))
        continue;
      const std::size_t axis = site->mixes() ? input_axis(*site) : shape.size() - 1;
      if (!shape.empty() && shape[axis] == width)
        link.own_transform().recipe.after[i].push_back(make(shape, axis));
    }
  }
}

void add_second_bias(Links& links, const Sides<const Site*>& pair,
                     const Sides<const Sites*>& sites) {
  const Site& source = *pair[0];
  const Site& target = *pair[1];
  if (source.state == nullptr || target.state != nullptr || links.size() != 2 ||
      !links[1].is_single())
    return;
  const auto is_partner = [](const Site& one, const Site& other) {
    return &one.main() != &other.main() && other.recurs && other.index + 2 >= one.index &&
           other.index <= one.index + 2;
  };
  const bool is_alone = std::ranges::any_of(sites[1]->all(), [&](const Site& other) {
    return is_partner(target, other) && other.at(Leaf::bias) == nullptr;
  });
  for (const Site& other : sites[0]->all()) {
    Weight* second = other.at(Leaf::bias);
    if (is_alone && other.state == source.state && is_partner(source, other) && second != nullptr &&
        second->is_free())
      links[1] = with_second_bias(links[1], *second);
  }
}

Links derived_links(const Site& target, const Site& source, const Links& links) {
  Weight& main = target.main();
  const auto link = std::ranges::find_if(
      links, [&](const Link& one) { return std::ranges::count(one.targets, &main) > 0; });
  Links derived;
  if (link == links.end()) return derived;
  Weight* bias = target.at(Leaf::bias);
  const auto fills_bias = [&](const Link& one) {
    return std::ranges::count(one.targets, bias) > 0;
  };
  if (bias != nullptr && bias->is_free() && std::ranges::none_of(links, fills_bias) &&
      main.shape().size() <= 2) {
    const std::string zeros =
        main.shape().size() == 2 ? formatted("sum([<],{})*0", input_axis(target)) : "[<]*0";
    const Recipe recipe{
        .after = {{matching::compute_step(zeros), matching::reshape_step(bias->shape())}}};
    derived.push_back({{link->sources[0]}, {bias}, shown_by_running(recipe), 0, &main});
  }
  if (target.length != nullptr && source.length != nullptr) {
    const Shape& shape = target.length->shape();
    Recipe recipe;
    if (source.length->shape() != shape) recipe.after[0] = {matching::reshape_step(shape)};
    if (element_count(source.length->shape()) == element_count(shape))
      derived.push_back({{source.length}, {target.length}, shown_by_running(recipe)});
  } else if (target.length != nullptr) {
    const Recipe recipe{.after = {matching::steps_to_length(target.length->shape())}};
    derived.push_back({{link->sources[0]}, {target.length}, shown_by_running(recipe), 0, &main});
  }
  return derived;
}

}  // namespace tensorgraft::porting
