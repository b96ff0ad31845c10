#include "match/rules/moves.h"

#include <algorithm>

#include "base/format.h"
#include "base/names.h"

namespace tensorgraft::matching {

Move move_of(const Link& link, const Checkpoint& source) {
  Move move{&link};
  for (const Weight* weight : link.sources)
    move.from.push_back(weight->entry - source.all_entries().data());
  for (const Weight* weight : link.targets) move.to.emplace_back(weight->entry->name);
  return move;
}

Task task_of(const Move& move, const Rewriter& names) {
  const Recipe& recipe = move.link->recipe();
  Task task{renaming, move.from, move.to, {}, move.link->transform->evidence};
  if (recipe.sizes.empty()) {
    task.is_done = task.to.empty() || names.name(task.from[0]) == task.to[0];
    return task;
  }
  task.lines = formatted("{} < {} >", task.from.size() > 1 ? "concat" : "split",
                         axis_of_parts(recipe.axis, recipe.groups));
  if (task.to.size() > 1 && std::ranges::min(recipe.sizes) != std::ranges::max(recipe.sizes))
    task.sizes = recipe.sizes;
  return task;
}

Task task_for(const Step& step, std::size_t id, std::string_view evidence) {
  return {step.lines, {id}, {}, {}, evidence};
}

std::string aside_name(std::string_view name, const Rewriter& names, const Checkpoint& target) {
  std::string aside(name);
  do {
    aside = child_of("unmatched", aside, target.traits().separator);
  } while (names.find(aside) || target.find(aside) != nullptr);
  return aside;
}

}  // namespace tensorgraft::matching
