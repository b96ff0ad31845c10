#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/patterns/glob.h"
#include "base/patterns/pattern.h"
#include "base/text.h"
#include "graft/advice/advice.h"
#include "match/model/numbered.h"

namespace tensorgraft {
namespace {

/// The tables of a checkpoint whose names differ from `member`'s in numbers alone, by shape.
std::multimap<Shape, const Entry*> list_of(const Entry& member, const Checkpoint& checkpoint) {
  const std::uint64_t list = matching::hash_without_numbers(member.name);
  std::multimap<Shape, const Entry*> tables;
  for (const Entry& entry : checkpoint.entries()) {
    if (entry.role == Role::weight && matching::hash_without_numbers(entry.name) == list)
      tables.emplace(entry.tensor.shape(), &entry);
  }
  return tables;
}

}  // namespace

std::optional<Choice> choice_for_shifted_tables(const Plan& plan) {
  Decisions misfits;
  for (const Decision* weight : plan.weights) {
    if (weight->cause == Cause::shape && weight->source->name == weight->target->name &&
        plan.target_layers().is_table(*weight->target) &&
        (misfits.empty() || matching::hash_without_numbers(weight->target->name) ==
                                matching::hash_without_numbers(misfits[0]->target->name)))
      misfits.push_back(weight);
  }
  if (misfits.empty()) return std::nullopt;
  const auto from = list_of(*misfits[0]->source, plan.source);
  const auto to = list_of(*misfits[0]->target, plan.target);
  // The tables go by way of a prefix, since each may take the name of another.
  constexpr std::string_view prefix = "renumbered.";
  Flags flags;
  std::size_t found = 0;
  for (const auto& [shape, table] : from) {
    const auto same = to.find(shape);
    if (same == to.end()) {
      flags.push_back("--drop " + shell_word(escape_glob(table->name)));
      continue;
    }
    if (from.count(shape) > 1 || to.count(shape) > 1) return std::nullopt;
    ++found;
    if (same->second->name != table->name) {
      flags.push_back(
          formatted("--rename {} {}", shell_word(escape_pattern(table->name)),
                    shell_word(std::string(prefix) + escape_pattern(same->second->name))));
    }
  }
  if (flags.empty() || found < std::min(from.size(), to.size())) return std::nullopt;
  flags.push_back(formatted("--strip-prefix {}", prefix));
  return Choice{target_names(misfits),
                "these have other shapes, but their list has tables of their old shapes elsewhere",
                {{flags, "the tables have moved in their list, and each kept its shape"},
                 {flags_for("--resize", misfits, plan),
                  "each kept its number, and each id that remains keeps its row"},
                 exclusion(plan, misfits, "they are new")}};
}

}  // namespace tensorgraft
