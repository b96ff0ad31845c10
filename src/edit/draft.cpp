#include "edit/draft.h"

#include <unordered_map>

#include "base/errors.h"
#include "base/text.h"
#include "tensor/lookup.h"

namespace tensorgraft {

Draft::Draft(const Checkpoint& checkpoint)
    : entries_(checkpoint.all_entries().begin(), checkpoint.all_entries().end()),
      traits_(checkpoint.traits()) {}

std::size_t Draft::rename(
    const std::function<std::optional<std::string>(std::string_view)>& new_name) {
  std::vector<std::optional<std::string>> names(entries_.size());
  std::unordered_map<std::string_view, const Entry*> taken(entries_.size());
  std::size_t matched = 0;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    std::optional<std::string>& name = names[i];
    if (!is_bookkeeping(entry)) name = new_name(entry.name);
    if (name && name->empty() && !entry.name.empty()) {
      throw invalid_argument("{} would be left without a name", in_quotes(entry.name));
    }
    const auto [other, is_free] = taken.emplace(name ? *name : entry.name, &entry);
    if (!is_free) {
      throw invalid_argument("{} and {} would both be named {}. Drop or rename one of them first",
                             in_quotes(other->second->name), in_quotes(entry.name),
                             in_quotes(other->first));
    }
    if (name) ++matched;
  }
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    if (std::optional<std::string>& name = names[i]) entry.name = std::move(*name);
    if (!entry.variable.empty()) entry.variable = new_name(entry.variable).value_or(entry.variable);
  }
  return matched;
}

std::size_t Draft::drop(const std::function<bool(const Entry&)>& matches) {
  std::unordered_map<std::string, bool> is_gone;
  for (const Entry& entry : entries_) {
    if (!entry.variable.empty()) is_gone.emplace(entry.variable, false);
  }
  const std::size_t dropped = std::erase_if(entries_, [&](const Entry& entry) {
    if (is_bookkeeping(entry) || !matches(entry)) return false;
    if (const auto variable = is_gone.find(entry.name); variable != is_gone.end())
      variable->second = true;
    return true;
  });
  // Another tensor may later take the name of a dropped variable; its slots must not pass to that.
  for (Entry& entry : entries_) {
    if (!entry.variable.empty() && is_gone[entry.variable]) entry.variable.clear();
  }
  return dropped;
}

std::size_t Draft::replace(const std::function<std::optional<Tensor>(const Entry&)>& new_tensor) {
  std::unordered_map<std::uint32_t, Tensor> tied;
  std::size_t matched = 0;
  for (Entry& entry : entries_) {
    const std::optional<Tensor> tensor = is_bookkeeping(entry) ? std::nullopt : new_tensor(entry);
    if (!tensor) continue;
    ++matched;
    entry.tensor = *tensor;
    if (entry.tie != 0) tied.emplace(entry.tie, *tensor);
  }
  for (Entry& entry : entries_) {
    if (const auto group = tied.find(entry.tie); group != tied.end()) entry.tensor = group->second;
  }
  return matched;
}

bool Draft::change_extras(const std::function<ExtrasPtr(const Extras&)>& change) {
  const ExtrasPtr changed = traits_.extras ? change(*traits_.extras) : nullptr;
  if (changed) traits_.extras = changed;
  return changed != nullptr;
}

std::string Draft::hint_for(std::string_view wanted) const {
  return hint_for_name(Checkpoint(entries_), wanted);
}

}  // namespace tensorgraft
