#include "match/layout/tensors.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "tensor/kinds.h"

namespace tensorgraft::matching {

std::vector<Tensor> tensors_of(const Link& link, const std::vector<Weight*>& side,
                               std::size_t member) {
  const Tensor& first = side[0]->entry->tensor;
  if (link.stacked > 0 && side.size() == 1)
    return {reshape(slice_along(first, 0, static_cast<std::int64_t>(member), 1),
                    {first.shape().begin() + 1, first.shape().end()})};
  const std::size_t width = side.size() / std::max<std::size_t>(link.stacked, 1);
  std::vector<Tensor> tensors;
  for (const Weight* weight : std::span(side).subspan(member * width, width))
    tensors.push_back(weight->entry->tensor);
  return tensors;
}

std::vector<Tensor> joined_or_cut(const std::vector<Tensor>& tensors, const Recipe& recipe) {
  if (recipe.sizes.empty()) return tensors;
  const bool is_cut = tensors.size() == 1;
  std::vector<Entry> entries;
  std::vector<std::string> parts;
  for (const Tensor& tensor : tensors) entries.push_back({std::to_string(entries.size()), tensor});
  for (const std::int64_t size : recipe.sizes)
    parts.push_back(is_cut ? formatted("{}={}", parts.size(), size) : std::to_string(parts.size()));
  const std::string list = "{" + joined(parts, ",") + "}";
  const Edit edit{
      is_cut ? "split" : "concat",
      {is_cut ? "0" : list, formatted("{}/{}", recipe.axis, recipe.groups), is_cut ? list : "0"}};
  const Checkpoint result = apply_edits(Checkpoint(std::move(entries)), {&edit, 1});
  std::vector<Tensor> results;
  for (const Entry& entry : result.entries()) results.push_back(entry.tensor);
  return results;
}

std::vector<Tensor> prepared_sources(const Link& link, const Recipe& recipe, std::size_t member) {
  std::vector<Tensor> sources = tensors_of(link, link.sources, member);
  for (std::size_t i = 0; i < sources.size(); ++i)
    sources[i] = with_steps(sources[i], recipe.before[i]);
  return sources;
}

std::vector<Tensor> made_by(const Link& link, const Recipe& recipe, std::size_t member) {
  std::vector<Tensor> made = joined_or_cut(prepared_sources(link, recipe, member), recipe);
  for (std::size_t i = 0; i < made.size(); ++i) made[i] = with_steps(made[i], recipe.after[i]);
  return made;
}

std::vector<Tensor> made_by(const Link& link) {
  std::vector<Tensor> made;
  for (std::size_t member = 0; member < std::max<std::size_t>(link.stacked, 1); ++member)
    std::ranges::move(made_by(link, link.recipe(), member), std::back_inserter(made));
  if (made.size() == link.targets.size()) return made;
  return {reshape(concatenate(made, 0), link.targets[0]->shape())};
}

}  // namespace tensorgraft::matching
