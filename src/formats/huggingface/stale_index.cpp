#include "formats/huggingface/stale_index.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/shards.h"

namespace tensorgraft::huggingface {

std::vector<std::string> StaleIndex::other_shards(
    const std::map<std::string, std::vector<std::string>>& named) {
  const auto is_present = [&](const auto& shard) {
    return !is_plain_file_name(shard.first) || index_.sibling(shard.first).is_file();
  };
  if (named.empty() || std::ranges::any_of(named, is_present)) return {};
  const std::string& first = named.begin()->first;
  const std::optional<ShardName> pattern = ShardName::parse(parent_of(first, '.'));
  if (!pattern) return {};

  std::map<std::uint64_t, std::vector<std::string>> sets;
  for (const std::string& name : index_.parent().list()) {
    const std::optional<ShardName> shard = ShardName::parse(parent_of(name, '.'));
    if (shard && shard->stem == pattern->stem &&
        last_segment(name, '.') == last_segment(first, '.'))
      sets[shard->count].push_back(name);
  }
  if (sets.size() != 1) return {};
  has_all_shards_ = sets.begin()->second.size() == sets.begin()->first;
  return sets.begin()->second;
}

void StaleIndex::note_missing(const std::string& tensor, const Error& cause) {
  missing_.emplace_back(tensor, cause);
}

void StaleIndex::note_missing(const std::string& tensor, const std::string& shard) {
  note_missing(tensor, disagreement(shard, "it lacks this tensor"));
}

void StaleIndex::note_misplaced(const std::string& tensor, const std::string& shard,
                                const std::string& listed) {
  ++misplaced_[tensor];
  if (disagreements_.contains(shard)) return;
  disagreements_.emplace(shard, disagreement(shard, formatted("{} belongs in {}", in_quotes(tensor),
                                                              in_quotes(listed))));
}

void StaleIndex::settle(std::vector<Entry>& entries) {
  for (const auto& [shard, error] : disagreements_) damage_.add(error);
  for (const auto& [tensor, cause] : missing_) {
    const auto misplaced = misplaced_.find(tensor);
    if (misplaced == misplaced_.end()) {
      damage_.lose(tensor, cause);
    } else if (--misplaced->second == 0) {
      misplaced_.erase(misplaced);
    }
  }
  // Those that are left have more than one holder, and nothing tells which is the newer.
  for (const auto& [tensor, count] : misplaced_)
    damage_.lose(tensor, data_loss("more than one shard holds it").in_file(index_.text()));
  if (!misplaced_.empty())
    std::erase_if(entries, [&](const Entry& entry) { return misplaced_.contains(entry.name); });
  if (!disagreements_.empty() && has_all_shards_) damage_.note_all_names_known();
}

Error StaleIndex::disagreement(const std::string& shard, const std::string& how) const {
  return data_loss("the shard disagrees with {}: {}. They may be from different saves",
                   printable(index_.name()), how)
      .in_file(index_.sibling(shard).text());
}

}  // namespace tensorgraft::huggingface
