#include "port/search/pairings.h"

#include <functional>
#include <numeric>

#include "match/layout/layout.h"
#include "match/model/numbered.h"
#include "port/search/patches.h"
#include "port/search/stacks.h"

namespace tensorgraft::porting {
namespace {

using matching::mixed;

constexpr std::size_t most_singles = 6;
/// The sites that are looked at for the parts of a fused one.
constexpr std::size_t most_neighbours = 6;
constexpr std::size_t most_parts = 4;

enum Labels : std::uint8_t { as_it_is, single, joined, cut, patches, stack, as_matched };

bool is_matrix(const Site& site) { return matching::long_axes(site.main().shape()) > 1; }

/// Calls `visit` with each sequence of two or more of `sites` that has so many elements.
void for_each_sequence(const std::vector<const Site*>& sites, std::int64_t elements,
                       const std::function<void(const std::vector<std::size_t>&)>& visit,
                       std::vector<std::size_t> chosen = {}) {
  if (elements == 0 && chosen.size() > 1) visit(chosen);
  if (elements <= 0 || chosen.size() == most_parts) return;
  for (std::size_t next = 0; next < sites.size(); ++next) {
    if (sites[next]->elements() > elements || std::ranges::count(chosen, next) > 0) continue;
    chosen.push_back(next);
    for_each_sequence(sites, elements - sites[next]->elements(), visit, chosen);
    chosen.pop_back();
  }
}

/// Parts usually lie in the order in which they run.
double cost_of_order(const std::vector<std::size_t>& chosen) {
  const std::size_t skipped = std::ranges::max(chosen) + 1 - chosen.size();
  return (std::ranges::is_sorted(chosen) ? 0 : 0.4 * static_cast<double>(chosen.size())) +
         (0.3 * static_cast<double>(skipped));
}

/// Whether the link's recipe does more than the shapes alone would give.
bool is_special(const Link& link) {
  using Kind = matching::Step::Kind;
  const auto has = [&](Kind kind) { return link.recipe().has(kind); };
  return link.stacked > 0 || link.recipe().groups > 1 ||
         std::ranges::any_of(std::array{Kind::rearrange, Kind::slice, Kind::resize, Kind::compute},
                             has);
}

}  // namespace

std::shared_ptr<const matching::Transform> shown_by_running(matching::Recipe recipe) {
  return std::make_shared<const matching::Transform>(
      matching::Transform{.recipe = std::move(recipe),
                          .evidence = "the layers that follow get the reference's activations",
                          .is_arranged = true});
}

Pairings::Pairings(const Sides<const matching::Model*>& models, const Sides<const Sites*>& sites,
                   const Links& matched)
    : models_(models), sites_(sites) {
  for (const Link& link : matched) {
    if (link.transform->is_misfit || link.original != nullptr) continue;
    for (const Weight* target : link.targets) {
      const Link*& known = matched_[target];
      if (known == nullptr || link.is_sure()) known = &link;
    }
  }
}

const Link* Pairings::matched_link(const Weight* target) const {
  const auto found = matched_.find(target);
  return found != matched_.end() ? found->second : nullptr;
}

const matching::Fit* Pairings::fit(const Pairing& pairing, Leaf leaf) {
  Sides<matching::Part> parts;
  for (const std::size_t side : {0, 1}) {
    parts[side].leaf = leaf;
    for (const Site* site : side == 0 ? pairing.sources : pairing.targets) {
      if (site->at(leaf) == nullptr) return nullptr;
      parts[side].layers.push_back(site->layer.main().layer);
    }
  }
  const std::optional<matching::Fit>& found = fits_.of(parts[0], parts[1]);
  return found ? &*found : nullptr;
}

bool Pairings::add(Pairing pairing) {
  const matching::Fit* found = fit(pairing, Leaf::weight);
  if (found == nullptr) return false;
  const Site& source = *pairing.sources[0];
  const Site& target = *pairing.targets[0];
  if (found->is_unusual && source.is_orientation_known && target.is_orientation_known)
    pairing.cost += 4;
  if (source.mixes() != target.mixes()) pairing.cost += 2;
  for (const Leaf leaf : {Leaf::bias, Leaf::mean}) {
    if ((source.at(leaf) == nullptr) != (target.at(leaf) == nullptr)) pairing.cost += 0.5;
  }
  const auto agree = [](const std::vector<const Site*>& sites,
                        const std::vector<Weight*>& weights) {
    return std::ranges::equal(sites, weights, {}, [](const Site* site) { return &site->main(); });
  };
  const Link* link = matched_link(&target.main());
  if (link != nullptr && agree(pairing.sources, link->sources) &&
      agree(pairing.targets, link->targets))
    pairing.cost = pairing.cost < 2 && is_matrix(target) ? -0.2 : pairing.cost / 2;
  found_.push_back(std::move(pairing));
  return true;
}

Pairings::Candidates Pairings::candidates_at(const Arrival& arrival) const {
  Candidates candidates;
  for (const Site& site : sites_[0]->all()) {
    const bool reads_input = arrival.input.has(site.input);
    // A cell is used at every step of a sequence, and a tied table once more in another way.
    const Site* first = sites_[0]->first_use(&site.main());
    if (!arrival.is_used[site.index] && is_matrix(site) == is_matrix(arrival.target) &&
        (first == &site || reads_input || first->kind != site.kind))
      candidates.push_back({&site, 0, reads_input});
  }
  std::ranges::sort(candidates, {}, [&](const Candidate& one) {
    const std::size_t at = one.site->index;
    const std::size_t distance =
        at >= arrival.cursor ? 2 * (at - arrival.cursor) : (3 * (arrival.cursor - at)) - 2;
    return std::tuple(!one.reads_input, one.reads_input ? at : distance, at);
  });
  std::array<std::size_t, 2> counts{};
  for (Candidate& one : candidates) one.rank = counts[one.reads_input ? 1 : 0]++;
  return candidates;
}

void Pairings::add_singles(const Arrival& arrival, const Candidates& candidates,
                           double other_input_cost) {
  const Site& target = arrival.target;
  std::array<std::size_t, 2> counts{};
  for (const auto& [site, rank, reads_input] : candidates) {
    std::size_t& count = counts[reads_input ? 1 : 0];
    if (site->elements() != target.elements() || count == most_singles) continue;
    const auto place = static_cast<double>(count);
    const double distance = std::min(0.1 * static_cast<double>(rank), 2.0) +
                            (site->is_buffer == target.is_buffer ? 0 : 2);
    Pairing pairing{{reads_input ? 0.5 * place : other_input_cost + place + distance,
                     mixed(mixed(single, reads_input ? 1 : 0), count)},
                    {site},
                    {&target}};
    // The norms of two parallel branches differ only in what follows them.
    if (site->elements_of_readers != target.elements_of_readers) pairing.cost += 1.2;
    if (site->feeds_heads != target.feeds_heads) pairing.cost += 0.8;
    if (site->state != nullptr && target.state != nullptr) {
      if ((site->state == &site->main()) != (target.state == &target.main())) continue;
      pairing.links = matching::links_of_cell(models_, {{site->state}, {target.state}, nullptr});
    }
    if (!pairing.links.empty()) found_.push_back(pairing);
    if (!pairing.links.empty() || add(pairing)) ++count;
    if (target.index < 2 && site->index < 2 && !reads_input) add_patches(std::move(pairing));
  }
}

/// The first layer of a vision model may be a convolution, or a dense layer on flattened patches.
void Pairings::add_patches(Pairing pairing) {
  pairing.cost += 0.5;
  for (matching::Recipe& recipe : recipes_for_patches(*pairing.sources[0], *pairing.targets[0])) {
    pairing.of_weight = std::move(recipe);
    pairing.label = mixed(pairing.label, patches);
    found_.push_back(pairing);
    pairing.cost += 0.3;
  }
}

void Pairings::add_joins(const Arrival& arrival, const Candidates& candidates,
                         double other_input_cost) {
  std::vector<const Site*> near;
  for (const Candidate& one : candidates) {
    if (near.size() < most_neighbours && one.site->main().is_free()) near.push_back(one.site);
  }
  for_each_sequence(near, arrival.target.elements(), [&](const std::vector<std::size_t>& chosen) {
    Pairing pairing{{cost_of_order(chosen), joined}, {}, {&arrival.target}};
    for (const std::size_t at : chosen) {
      pairing.sources.push_back(near[at]);
      pairing.label = mixed(pairing.label, at);
      if (!arrival.input.has(near[at]->input)) pairing.cost += other_input_cost / 4;
      if (near[at]->origin != near[chosen[0]]->origin) pairing.cost += 1.5;
    }
    add(std::move(pairing));
  });
}

void Pairings::add_cuts(const Arrival& arrival, const Candidates& candidates,
                        double other_input_cost) {
  const Site& target = arrival.target;
  std::vector<const Site*> near{&target};
  const std::deque<Site>& all = sites_[1]->all();
  for (std::size_t at = target.index + 1; at < all.size() && near.size() < most_neighbours; ++at) {
    if (all[at].mixes() && all[at].main().is_free() &&
        sites_[1]->first_use(&all[at].main()) == &all[at])
      near.push_back(&all[at]);
  }
  for (const Candidate& one :
       std::span(candidates).first(std::min(candidates.size(), most_parts))) {
    if (!one.site->main().is_free()) continue;
    for_each_sequence(near, one.site->elements(), [&](const std::vector<std::size_t>& chosen) {
      if (std::ranges::count(chosen, 0) == 0) return;
      const double rank = 0.5 * static_cast<double>(one.rank);
      Pairing pairing{{cost_of_order(chosen) + rank + (one.reads_input ? 0 : other_input_cost),
                       mixed(mixed(cut, one.reads_input ? 1 : 0), one.rank)},
                      {one.site}};
      for (const std::size_t at : chosen) {
        pairing.targets.push_back(near[at]);
        pairing.label = mixed(pairing.label, at);
        if (near[at]->origin != target.origin) pairing.cost += 1.5;
      }
      add(std::move(pairing));
    });
  }
}

/// One side has a tensor with all experts along its first axis, and the other a list of them.
void Pairings::add_stacks(const Arrival& arrival, const Candidates& candidates) {
  const auto is_stack = [](const Site* site) {
    return site->main().shape().size() == 3 && site->kind != Operation::Kind::convolution;
  };
  const auto is_open = [](const Site* site) { return site->main().is_free() && is_matrix(*site); };
  Sides<std::vector<const Site*>> near{{{}, {&arrival.target}}};
  for (const Candidate& one : candidates) {
    if (near[0].size() < most_neighbours && is_open(one.site)) near[0].push_back(one.site);
  }
  if (!is_open(&arrival.target)) return;
  const bool is_target_stack = is_stack(&arrival.target);
  const std::deque<Site>& all = sites_[1]->all();
  for (std::size_t at = arrival.target.index + 1;
       !is_target_stack && at < all.size() && near[1].size() < 3; ++at) {
    if (is_open(&all[at])) near[1].push_back(&all[at]);
  }
  const std::size_t whole = is_target_stack ? 1 : 0;
  const std::vector<const Site*>& members = near[1 - whole];
  for (std::size_t rank = 0; rank < near[whole].size(); ++rank) {
    const Site* stacked = near[whole][rank];
    if (!is_stack(stacked)) continue;
    const std::int64_t count = stacked->main().shape()[0];
    const auto add_members = [&](const std::vector<std::size_t>& chosen) {
      if (!is_target_stack && std::ranges::count(chosen, 0) == 0) return;
      Sides<matching::Part> parts;
      parts[whole].layers = {stacked->layer.main().layer};
      parts[1 - whole].stacked = count;
      parts[1 - whole].layers.resize(count * chosen.size());
      std::uint64_t label = mixed(stack, rank);
      for (std::size_t part = 0; part < chosen.size(); ++part) {
        const auto list = list_around(*models_[1 - whole], members[chosen[part]]->main(), count);
        if (list.empty()) return;
        for (std::size_t i = 0; i < list.size(); ++i)
          parts[1 - whole].layers[(i * chosen.size()) + part] = list[i];
        label = mixed(label, chosen[part]);
      }
      add_stack(std::move(parts), cost_of_order(chosen) + (0.5 * static_cast<double>(rank)), label);
    };
    for (std::size_t at = 0; at < members.size(); ++at) {
      if (members[at]->elements() * count == stacked->elements()) add_members({at});
    }
    for_each_sequence(members, stacked->elements() / count, add_members);
  }
}

void Pairings::add_stack(Sides<matching::Part> parts, double cost, std::uint64_t label) {
  const std::optional<matching::Fit> fit = matching::fit(parts[0], parts[1]);
  if (!fit) return;
  Link link{{}, {}, shown_by_running(fit->recipe), std::max(parts[0].stacked, parts[1].stacked)};
  for (matching::Layer* layer : parts[0].layers)
    link.sources.push_back(models_[0]->weight_of(*layer->at(Leaf::weight).entry));
  for (matching::Layer* layer : parts[1].layers)
    link.targets.push_back(models_[1]->weight_of(*layer->at(Leaf::weight).entry));
  found_.push_back({{cost, label}, {}, {}, {link}});
  if (matching::Recipe turned = matching::with_square_transposed(link); turned != link.recipe()) {
    link.own_transform().recipe = std::move(turned);
    found_.push_back({{cost + 0.7, mixed(label, 1)}, {}, {}, {link}});
  }
}

/// What the match says where it knows more than shapes, and each other layout that it asks about.
void Pairings::add_matched(const Arrival& arrival, double other_input_cost) {
  const Link* main = matched_link(&arrival.target.main());
  if (main == nullptr || !is_special(*main) || arrival.target.state != nullptr) return;
  const Site* source = sites_[0]->first_use(main->sources[0]);
  const bool reads_input =
      source == nullptr || main->stacked > 0 || arrival.input.has(source->input);
  Pairing pairing{{reads_input ? -0.4 : other_input_cost + 0.5, as_matched}};
  for (const Weight& weight : main->targets[0]->layer->weights) {
    const Link* link = matched_link(&weight);
    if (link == nullptr) continue;
    if (!std::ranges::all_of(link->sources, &Weight::is_free) ||
        !std::ranges::all_of(link->targets, &Weight::is_free))
      return;
    pairing.links.push_back(*link);
    pairing.links.back().own_transform().doubt.clear();
  }
  found_.push_back(pairing);
  if (main->stacked == 0) return;
  for (const matching::Question& question : main->transform->questions) {
    for (const matching::Alternative& layout : question.alternatives) {
      Pairing& other = found_.emplace_back(pairing);
      other.cost += 1;
      other.label = mixed(as_matched, std::hash<std::string>()(layout.when));
      other.links[0].own_transform().add(layout);
    }
  }
}

std::vector<Pairing> Pairings::at(const Arrival& arrival) {
  found_.clear();
  const Site& target = arrival.target;
  const Candidates candidates = candidates_at(arrival);
  const double other_input_cost = !candidates.empty() && candidates[0].reads_input ? 5 : 0;
  add_singles(arrival, candidates, other_input_cost);
  if (target.mixes() && target.state == nullptr && target.main().is_free()) {
    add_joins(arrival, candidates, other_input_cost);
    add_cuts(arrival, candidates, other_input_cost);
  }
  add_stacks(arrival, candidates);
  add_matched(arrival, other_input_cost);
  // A buffer is more often a mask or a table of angles than something trained.
  found_.push_back({{target.is_buffer ? other_input_cost / 5 : 9, as_it_is}});
  sort_by_cost(found_);
  return std::move(found_);
}

}  // namespace tensorgraft::porting
