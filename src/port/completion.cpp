#include "port/completion.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "port/search/loader.h"

namespace tensorgraft::porting {

using matching::Link;
using matching::Links;

std::vector<std::string> complete(Links& links, const Links& matched, const matching::Model& target,
                                  const Sites& used) {
  std::unordered_map<const Weight*, std::size_t> found;
  const auto note = [&](std::size_t at) {
    links[at].mark_taken(true);
    for (const Weight* weight : links[at].targets) found[weight] = at;
  };
  for (std::size_t at = 0; at < links.size(); ++at) note(at);
  // The links of repeated blocks and of experts share a transform, so the tested ones speak for
  // all.
  std::map<const matching::Transform*, bool> is_confirmed;
  bool is_all_confirmed = true;
  for (const Link& link : matched) {
    const auto tested = found.find(link.targets[0]);
    if (tested == found.end() || !link.is_sure() || link.original != nullptr) continue;
    bool& known = is_confirmed.try_emplace(link.transform.get(), true).first->second;
    known &= are_equal(links[tested->second], link);
    is_all_confirmed &= links[tested->second].sources == link.sources;
  }
  const auto tie = [&](std::size_t at) {
    for (const Weight* first : std::vector(links[at].targets)) {
      for (const Entry* entry : target.checkpoint().tied_to(*first->entry)) {
        Weight* again = target.weight_of(*entry);
        if (again == nullptr || !again->is_free()) continue;
        add(links, {{links[at].sources[0]},
                    {again},
                    std::make_shared<const matching::Transform>(
                        matching::Transform{.evidence = "tied in the target"}),
                    0,
                    first});
      }
    }
  };
  for (std::size_t at = 0, count = links.size(); at < count; ++at) tie(at);

  std::vector<std::string> untested;
  for (const Link& link : matched) {
    const auto known = is_confirmed.find(link.transform.get());
    const bool is_trusted = known != is_confirmed.end()
                                ? known->second
                                : link.transform->questions.empty() &&
                                      (link.transform->has_same_name || is_all_confirmed);
    if (!link.is_sure() || !is_trusted || link.original != nullptr ||
        used.first_use(link.targets[0]) != nullptr ||
        !std::ranges::all_of(link.sources, &Weight::is_free) ||
        !std::ranges::all_of(link.targets, &Weight::is_free))
      continue;
    add(links, link);
    tie(links.size() - 1);
    for (const Weight* weight : link.targets) {
      if (!weight->layer->is_buffer()) untested.push_back(weight->entry->name);
    }
  }
  return untested;
}

std::vector<std::string> open_weights(const matching::Sides<const matching::Model*>& models,
                                      const Sites& used) {
  constexpr std::int64_t most_parts = 4;
  const auto free_in = [](const matching::Model& model) {
    std::vector<const Weight*> free;
    for (const matching::Layer* layer : model.layers()) {
      const Weight& weight = layer->main();
      const auto is_taken = [&](const Entry* tied) {
        return model.weight_of(*tied) != nullptr && model.weight_of(*tied)->is_taken;
      };
      if (weight.is_free() && !layer->is_buffer() &&
          std::ranges::none_of(model.checkpoint().tied_to(*weight.entry), is_taken))
        free.push_back(&weight);
    }
    return free;
  };
  const std::vector<const Weight*> spare = free_in(*models[0]);
  std::vector<std::string> open;
  for (const Weight* weight : free_in(*models[1])) {
    const auto may_serve = [&](const Weight* source) {
      const auto [less, more] =
          std::minmax({source->entry->tensor.elements(), weight->entry->tensor.elements()});
      const bool are_matrices = source->layer->is_matrix() && weight->layer->is_matrix();
      return less == more ||
             (are_matrices && more % less == 0 &&
              (more / less <= most_parts || source->shape().size() != weight->shape().size()));
    };
    const Site* site = used.first_use(weight);
    if ((site == nullptr || !site->is_buffer) && std::ranges::any_of(spare, may_serve))
      open.push_back(weight->entry->name);
  }
  return open;
}

const Site* idle_attention(const Sites& sites, const Trace& trace) {
  std::vector<Features> made;
  const Site* first = nullptr;
  std::int64_t rows = 0;
  for (const Site& site : sites.all()) {
    if (!site.mixes() || site.is_unseen) continue;
    if (first == nullptr || site.origin != first->origin) {
      const Activation& input = trace.at(site.input);
      if (first != nullptr && !first->head_sizes.empty() && rows > input.width() &&
          has_same_features(made, site.features_in(input), Tolerance::finest))
        return first;
      made.clear();
      first = &site;
      rows = 0;
    }
    made.push_back(site.features_in(trace.at(site.output)));
    rows +=
        made.back().activation->shape.empty() ? 0 : made.back().activation->shape[made.back().axis];
  }
  return nullptr;
}

}  // namespace tensorgraft::porting
