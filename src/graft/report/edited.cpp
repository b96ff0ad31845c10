#include "graft/report/edited.h"

#include <set>

#include "base/box.h"
#include "base/format.h"
#include "checkpoint/lineage.h"

namespace tensorgraft {
namespace {

std::vector<std::string> origins_of(const Entry& entry) {
  if (!entry.lineage) return {entry.origin.empty() ? entry.name : entry.origin.string()};
  std::vector<std::string> origins;
  std::set<std::string_view> seen;
  for (const Region& region : entry.lineage->regions) {
    if (!region.source.empty() && seen.insert(region.source.view()).second)
      origins.push_back(region.source.string());
  }
  return origins;
}

std::string change_of(const Entry& entry, std::size_t origins, const Checkpoint& unedited) {
  if (is_computed(entry)) return "computed";
  if (origins > 1) return "joined";
  const Entry* stored = unedited.find(entry.origin);
  // A source that was edited before the graft may have another tensor under that name.
  if (stored != nullptr && stored->origin.view() == entry.origin.view()) {
    const Tensor& before = stored->tensor;
    if (before.dtype() != entry.tensor.dtype() || before.shape() != entry.tensor.shape())
      return formatted("edited from {} {}", name_of(before.dtype()), to_string(before.shape()));
  }
  if (is_reordered(entry)) return "reordered";
  return entry.lineage && entry.lineage->is_transposed_square ? "transposed" : "";
}

}  // namespace

std::vector<EditedTensor> edited_tensors(const Plan& plan) {
  std::vector<EditedTensor> edited;
  for (const Entry& entry : plan.source.all_entries()) {
    std::vector<std::string> origins = origins_of(entry);
    std::string change = change_of(entry, origins.size(), plan.unedited);
    if (!change.empty() || origins.size() != 1 || origins[0] != entry.name)
      edited.push_back({entry.name, std::move(origins), std::move(change)});
  }
  return edited;
}

}  // namespace tensorgraft
