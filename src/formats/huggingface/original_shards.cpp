#include "formats/huggingface/original_shards.h"

#include <algorithm>
#include <unordered_map>

#include "base/errors.h"

namespace tensorgraft::huggingface {

std::vector<std::string> OriginalShards::contents() const {
  std::vector<std::string> all;
  for (const Shard& shard : shards_)
    std::ranges::move(shard.original->contents(), std::back_inserter(all));
  return all;
}

WritePlan OriginalShards::copy_with(std::span<const Entry* const> changed,
                                    const Destination& destination) const {
  if (!destination.is_folder) {
    throw invalid_argument(
        "a copy keeps the shards of its original, so it needs a folder. End the output with a "
        "slash");
  }
  std::unordered_map<std::string_view, const Entry*> by_name;
  for (const Entry* entry : changed) by_name.emplace(entry->name, entry);
  WritePlan plan;
  for (const Shard& shard : shards_) {
    std::vector<const Entry*> own;
    for (const std::string& name : shard.names) {
      if (const auto found = by_name.find(name); found != by_name.end())
        own.push_back(found->second);
    }
    WritePlan copy = shard.original->copy_with(own, {destination.directory, shard.file});
    for (OutputFile& file : copy.files)
      plan.files.emplace_back(std::move(file)).stage = Stage::data;
  }
  plan.files.emplace_back(OutputFile{destination.name, Stage::index}).segments.add_copy(index_);
  return plan;
}

}  // namespace tensorgraft::huggingface
