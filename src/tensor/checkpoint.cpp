#include "tensorgraft/checkpoint.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "tensor/lookup.h"

namespace tensorgraft {
namespace {

/// A tie needs two names, and one of them must be stored.
void settle_ties(std::vector<Entry>& entries) {
  std::unordered_map<std::uint32_t, std::vector<Entry*>> groups;
  for (Entry& entry : entries) {
    if (entry.tie != 0) groups[entry.tie].push_back(&entry);
    entry.implied &= entry.tie != 0;
  }
  for (const auto& [tie, group] : groups) {
    if (std::ranges::all_of(group, &Entry::implied)) group.front()->implied = false;
    if (group.size() == 1) group.front()->tie = 0;
  }
}

}  // namespace

std::string_view name_of(Role role) {
  constexpr std::array names{"weight", "slot", "optimizer", "step", "bookkeeping"};
  return names.at(static_cast<std::size_t>(role));
}

struct Checkpoint::State {
  std::vector<Entry> entries;
  std::size_t stored = 0;
  Traits traits;
  /// Open addressing: a node for each of a million names would cost more than reading the index.
  std::vector<const Entry*> by_name;
  std::unordered_map<std::uint32_t, std::vector<const Entry*>> ties;

  /// Where `name` is, or would go.
  std::size_t place_of(std::string_view name) const {
    std::size_t place = std::hash<std::string_view>()(name);
    for (;; ++place) {
      place &= by_name.size() - 1;
      if (by_name[place] == nullptr || by_name[place]->name == name) return place;
    }
  }
};

Checkpoint::Checkpoint(std::vector<Entry> entries, Traits traits) {
  const auto state = std::make_shared<State>();
  settle_ties(entries);
  state->stored = std::ranges::count(entries, false, &Entry::implied);
  if (state->stored < entries.size()) {
    std::ranges::stable_partition(entries, std::logical_not(), &Entry::implied);
  }
  state->entries = std::move(entries);
  state->traits = std::move(traits);
  state->by_name.resize(std::bit_ceil((2 * state->entries.size()) + 1));
  for (const Entry& entry : state->entries) {
    if (entry.name.size() > limits::name_bytes) {
      throw limit_exceeded("the name that starts {} is longer than {} bytes",
                           in_quotes(entry.name.substr(0, 60)), limits::name_bytes);
    }
    const Entry*& place = state->by_name[state->place_of(entry.name)];
    if (place != nullptr) throw invalid_argument("two tensors are named {}", in_quotes(entry.name));
    place = &entry;
    if (entry.tie != 0) state->ties[entry.tie].push_back(&entry);
  }
  state_ = state;
}

std::span<const Entry> Checkpoint::entries() const { return all_entries().first(state_->stored); }

std::span<const Entry> Checkpoint::all_entries() const { return state_->entries; }

const Traits& Checkpoint::traits() const { return state_->traits; }

const Entry* Checkpoint::find(std::string_view name) const {
  return state_->by_name[state_->place_of(name)];
}

const Entry& Checkpoint::at(std::string_view name) const {
  if (const Entry* entry = find(name)) return *entry;
  throw not_found("there is no tensor {}", in_quotes(name))
      .with_hint(hint_for_name(*this, name))
      .in_file(traits().path);
}

std::span<const Entry* const> Checkpoint::tied_to(const Entry& entry) const {
  const auto group = state_->ties.find(entry.tie);
  if (group == state_->ties.end()) return {};
  return group->second;
}

}  // namespace tensorgraft
