#include "port/search/loader.h"

#include <algorithm>

#include "match/layout/tensors.h"

namespace tensorgraft::porting {

bool are_equal(const matching::Link& a, const matching::Link& b) {
  const matching::Recipe& left = a.recipe();
  const matching::Recipe& right = b.recipe();
  return a.sources == b.sources && a.targets == b.targets && a.original == b.original &&
         (a.is_single() ? left.before == right.before && left.after == right.after : left == right);
}

void Loader::load(std::span<const matching::Link> links) {
  std::vector<Entry> changed;
  for (const matching::Link& link : links) {
    const auto is_held = [&](const matching::Weight* target) {
      const auto found = held_.find(target);
      return found != held_.end() && are_equal(found->second.link, link);
    };
    if (std::ranges::all_of(link.targets, is_held)) continue;
    const matching::Recipe& recipe = link.recipe();
    const std::vector<Tensor> made =
        link.original == nullptr
            ? matching::made_by(link)
            : std::vector{with_steps(with_steps(held_.at(link.original).tensor, recipe.before[0]),
                                     recipe.after[0])};
    for (std::size_t i = 0; i < made.size(); ++i) {
      held_.insert_or_assign(link.targets[i], Held{link, made[i]});
      changed.push_back({link.targets[i]->entry->name, made[i]});
    }
  }
  if (!changed.empty()) port_.assign(changed);
}

void Loader::reset(const matching::Weight& target) {
  if (held_.erase(&target) > 0) port_.assign({target.entry, 1});
}

}  // namespace tensorgraft::porting
