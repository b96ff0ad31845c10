#include "inspect/renames.h"

#include <array>
#include <map>

#include "base/text.h"
#include "checkpoint/lookup.h"
#include "tensor/quantization.h"
#include "tensorgraft/inspect.h"

namespace tensorgraft {
namespace {

using Entries = std::vector<const Entry*>;

/// The stored entries of `own` whose names `other` lacks.
Entries unmatched(const Checkpoint& own, const Checkpoint& other) {
  Entries entries;
  for (const Entry& entry : own.entries()) {
    if (!is_bookkeeping(entry) && other.find(entry.name) == nullptr) entries.push_back(&entry);
  }
  return entries;
}

/// Groups the entries of both sides by dtype, shape and digest. Hashes only the entries whose dtype
/// and shape occur on the other side.
std::vector<std::array<Entries, 2>> by_content(const std::array<Entries, 2>& sides,
                                               const JobOptions& job) {
  using Form = std::pair<DType, Shape>;
  const auto form_of = [](const Entry* entry) {
    return Form(entry->tensor.dtype(), entry->tensor.shape());
  };
  std::map<Form, std::array<Entries, 2>> forms;
  for (const int side : {0, 1}) {
    for (const Entry* entry : sides[side]) {
      if (entry->tensor.has_values()) forms[form_of(entry)][side].push_back(entry);
    }
  }
  std::vector<std::pair<int, const Entry*>> candidates;
  std::vector<Tensor> tensors;
  for (const auto& [form, group] : forms) {
    if (group[0].empty() || group[1].empty()) continue;
    for (const int side : {0, 1}) {
      for (const Entry* entry : group[side]) {
        candidates.emplace_back(side, entry);
        tensors.push_back(entry->tensor);
      }
    }
  }
  const std::vector<std::string> digests = sha256(tensors, job);
  std::map<std::pair<Form, std::string>, std::array<Entries, 2>> contents;
  for (std::size_t i = 0; i < digests.size(); ++i) {
    const auto& [side, entry] = candidates[i];
    if (!digests[i].empty()) contents[{form_of(entry), digests[i]}][side].push_back(entry);
  }
  std::vector<std::array<Entries, 2>> groups;
  for (auto& [content, group] : contents) {
    if (!group[0].empty() && !group[1].empty()) groups.push_back(std::move(group));
  }
  return groups;
}

}  // namespace

void pair_renamed(const Checkpoint& a, const Checkpoint& b, const JobOptions& job, Diff& result) {
  const std::array<Entries, 2> sides{unmatched(a, b), unmatched(b, a)};
  std::array<std::map<const Entry*, const Entry*>, 2> partners;
  std::vector<std::string> ambiguous;
  for (const auto& [from, to] : by_content(sides, job)) {
    if (from.size() > 1 || to.size() > 1) {
      for (const Entry* entry : from) ambiguous.push_back(entry->name);
    } else if (same_quantization(from[0]->tensor, to[0]->tensor, job)) {
      partners[0][from[0]] = to[0];
      partners[1][to[0]] = from[0];
    }
  }
  for (const Entry* entry : sides[0]) {
    const auto partner = partners[0].find(entry);
    partner == partners[0].end() ? result.only_a.push_back(entry->name)
                                 : result.renamed.push_back({entry->name, partner->second->name});
  }
  for (const Entry* entry : sides[1]) {
    if (!partners[1].contains(entry)) result.only_b.push_back(entry->name);
  }
  if (!ambiguous.empty()) {
    result.notes.push_back("perhaps renamed, but identical to others and so not paired: " +
                           some_of(ambiguous));
  }
}

}  // namespace tensorgraft
