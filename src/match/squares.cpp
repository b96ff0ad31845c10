#include "match/squares.h"

#include <map>
#include <set>

#include "match/form.h"
#include "match/orientation.h"

namespace tensorgraft::matching {
namespace {

bool joins_two_matrices(const Link& link) {
  const auto is_dense = [](const Weight* weight) {
    return weight->shape().size() == 2 && long_axes(weight->shape()) == 2 &&
           !is_table(*weight->layer);
  };
  return link.transform->sizes.empty() && link.transform->after[0].empty() &&
         is_dense(link.sources[0]) && is_dense(link.targets[0]);
}

bool is_square(const Link& link) {
  return link.targets[0]->shape()[0] == link.targets[0]->shape()[1];
}

}  // namespace

void orient_square_matrices(Links& links) {
  const auto group_of = [](const Link& link) {
    return std::pair(stack_of(*link.sources[0]->layer), link.targets[0]->layer->weight_word);
  };
  std::map<std::pair<Stack, std::string_view>, std::set<std::vector<Step>>> ways;
  for (const Link& link : links) {
    if (link.is_sure() && joins_two_matrices(link) && !is_square(link))
      ways[group_of(link)].insert(link.transform->before[0]);
  }
  for (Link& link : links) {
    if (!joins_two_matrices(link) || !is_square(link)) continue;
    const Layer& from = *link.sources[0]->layer;
    const Layer& to = *link.targets[0]->layer;
    const bool is_doubted = link.has(Doubt::orientation);
    // Names from two frameworks are evidence enough.
    const bool is_assumed = from.is_orientation_assumed || to.is_orientation_assumed;
    if (!is_doubted && (habit_of(from) != habit_of(to) || !is_assumed)) continue;
    const std::set<std::vector<Step>>& seen = ways[group_of(link)];
    if (seen.size() > 1) link.cast_doubt(Doubt::orientation, doubt_about_squares);
    if (seen.size() > 1 || (seen.empty() && is_doubted)) continue;
    const std::vector<Step> steps = seen.empty() ? std::vector<Step>() : *seen.begin();
    if (steps != link.transform->before[0]) link.own_transform().before[0] = steps;
    link.settle(Doubt::orientation);
  }
}

}  // namespace tensorgraft::matching
