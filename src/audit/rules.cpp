#include "audit/rules.h"

#include <unordered_set>

#include "checkpoint/facts.h"

namespace tensorgraft {

bool gives_value(const Entry& entry) {
  const Relation relation = relation_of(entry);
  return relation == Relation::scale || relation == Relation::adapter ||
         relation == Relation::factor;
}

void check_concern(const Concern& concern, Auditor& auditor) {
  Advice advice{.question = "which of these holds?", .options = concern.options};
  if (!concern.when_accepted.empty())
    advice.options.push_back({{accept_flag(concern.check.kind)}, concern.when_accepted});
  auditor.add(concern.check, std::move(advice));
}

void check_concerns(const Checkpoint& checkpoint, Auditor& auditor) {
  for (const Concern& concern : checkpoint.traits().concerns) check_concern(concern, auditor);
}

void check_pieces(std::vector<std::string> pieces, Auditor& auditor) {
  if (pieces.empty()) return;
  auditor.add({"piece", std::move(pieces),
               "these are one rank's pieces of larger tensors. For the whole model, give the "
               "folder that has the files of all ranks"},
              {.question = "is one rank's piece what you want?",
               .options = {{{accept_flag("piece")}, "the result is for that rank alone"}}});
}

void check_companions(std::span<const Entry* const> used, std::span<const Entry* const> unplaced,
                      Auditor& auditor) {
  std::unordered_set<std::string_view> weights;
  std::vector<std::string> left_behind;
  for (const Entry* entry : unplaced) {
    if (!gives_value(*entry)) continue;
    if (weights.empty()) {
      for (const Entry* weight : used) weights.insert(weight->name);
    }
    if (weights.contains(entry->variable)) left_behind.push_back(entry->name);
  }
  if (left_behind.empty()) return;
  auditor.add(
      {"companion", std::move(left_behind),
       "these scales, adapters or factors have no place in the target, but the weights that they "
       "belong to are restored"},
      {.question = "should the weights be taken without them?",
       .options = {{{accept_flag("companion")},
                    "the stored weights are wanted alone, as for the base model of an adapter"}}});
}

void check_concerns_of(const Checkpoint& checkpoint,
                       const std::function<bool(const Check&, const std::string&)>& takes,
                       Auditor& auditor) {
  for (const Concern& concern : checkpoint.traits().concerns) {
    Concern own = concern;
    std::erase_if(own.check.tensors, [&](const auto& name) { return !takes(concern.check, name); });
    if (!own.check.tensors.empty() || concern.check.tensors.empty()) check_concern(own, auditor);
  }
}

void check_casts(const Overflows& overflows, Auditor& auditor) {
  Concern concern{{"cast",
                   {},
                   "a cast or arithmetic destroys values of these: some become Inf or NaN or do "
                   "not fit the dtype, or many are too small and become zero. Give these tensors a "
                   "wider dtype, or mend the arithmetic"},
                  {},
                  "those values do not matter"};
  for (const auto& [name, count] : overflows) concern.check.tensors.push_back(name);
  check_concern(concern, auditor);
}

}  // namespace tensorgraft
