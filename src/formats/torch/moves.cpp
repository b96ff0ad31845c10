#include "formats/torch/moves.h"

#include <algorithm>

#include "base/limits.h"
#include "base/names.h"
#include "formats/torch/tree.h"

namespace tensorgraft::torch {
namespace {

/// A module that is scattered further is not followed to every place.
constexpr std::size_t most_targets = 16;
constexpr std::size_t last_resort = 2 * limits::name_bytes;

}  // namespace

void ModuleMoves::add(std::string_view origin, std::string_view name, std::size_t home) {
  // Names line up from their ends: module.bn.weight to bn.weight takes module.bn to bn, and module
  // to the root. But where a name grows in the middle, what is above that stays.
  const bool grew = std::ranges::count(name, separator) >= std::ranges::count(origin, separator);
  std::string_view from = origin;
  std::string_view to = name;
  for (std::size_t distance = 1; !from.empty(); ++distance) {
    from = parent_of(from, separator);
    if (!to.empty()) {
      to = parent_of(to, separator);
      note(from, {std::string(to), home, 2 * distance});
    }
    if (from.empty() || below(name, from, separator))
      note(from, {std::string(from), home, grew ? 3 : last_resort});
  }
}

void ModuleMoves::note(std::string_view from, Target target) {
  std::vector<Target>& targets = targets_[std::string(from)];
  for (Target& known : targets) {
    if (known.path != target.path || known.home != target.home) continue;
    known.doubt = std::min(known.doubt, target.doubt);
    return;
  }
  if (targets.size() < most_targets) targets.push_back(std::move(target));
}

std::vector<ModuleMoves::Target> ModuleMoves::follow(std::string_view path,
                                                     std::string_view top) const {
  for (std::string_view ancestor = path;; ancestor = parent_of(ancestor, separator)) {
    if (const auto known = targets_.find(std::string(ancestor)); known != targets_.end()) {
      std::vector<Target> targets = known->second;
      std::ranges::stable_sort(targets, {}, &Target::doubt);
      if (ancestor.size() == path.size()) return targets;
      Target& best = targets.front();
      return {{child_of(best.path, below(path, ancestor, separator).value_or(path), separator),
               best.home, last_resort + best.doubt}};
    }
    if (ancestor.size() <= top.size()) return {};
  }
}

}  // namespace tensorgraft::torch
