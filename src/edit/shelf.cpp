#include "edit/shelf.h"

#include <algorithm>

#include "checkpoint/facts.h"
#include "checkpoint/naming.h"
#include "checkpoint/scales.h"
#include "edit/positional_state.h"

namespace tensorgraft {
namespace {

// A key starts with a letter for its kind. It ends with a zero byte, so that a whole key is the
// start of no other.

std::string whole_key(char kind, std::string_view text = {}) {
  return (kind + std::string(text)) + '\0';
}

std::string key_of_name(std::string_view name) { return whole_key('n', name); }
std::string key_of_companions(std::string_view weight) { return whole_key('c', weight); }
std::string key_of_tie(std::uint32_t tie) { return whole_key('t', std::to_string(tie)); }
std::string key_of_output_layers() { return whole_key('o'); }
std::string key_of_implied_names() { return whole_key('i'); }

std::vector<std::string> keys_of(const Entry& entry) {
  std::vector<std::string> keys{key_of_name(entry.name)};
  for (const std::string* alias : {&facts_of(entry).label, &facts_of(entry).place}) {
    if (!alias->empty()) keys.push_back(key_of_name(*alias));
  }
  if (!entry.variable.empty()) keys.push_back(key_of_companions(entry.variable));
  if (entry.tie != 0) keys.push_back(key_of_tie(entry.tie));
  if (names_output_layer(entry.name)) keys.push_back(key_of_output_layers());
  if (entry.implied) keys.push_back(key_of_implied_names());
  return keys;
}

/// Adds the starts of the keys of all that an edit of the entry may look at.
void add_relatives(const Entry& entry, std::vector<std::string>& starts) {
  starts.push_back(key_of_companions(entry.name));
  if (!entry.variable.empty()) starts.push_back(key_of_name(entry.variable));
  if (entry.tie != 0) starts.push_back(key_of_tie(entry.tie));
  if (axis_of(entry, 0).kind == Axis::Kind::tokens) starts.push_back(key_of_output_layers());
  // Its scale may be any tensor of its layer.
  if (is_float8(entry.tensor.dtype())) {
    const std::string_view layer = node_of(entry.name);
    starts.push_back('n' + entry.name.substr(0, layer.empty() ? 0 : layer.size() + 1));
  }
}

}  // namespace

void Shelf::put(Item item) {
  positional_state_ += is_positional_state(item.entry) ? 1 : 0;
  last_tie_ = std::max(last_tie_, item.entry.tie);
  const auto position = items_.insert(items_.end(), std::move(item));
  for (std::string& key : keys_of(position->entry))
    index_.emplace(std::pair(std::move(key), &*position), position);
}

Shelf::Item Shelf::take(Position position) {
  positional_state_ -= is_positional_state(position->entry) ? 1 : 0;
  for (std::string& key : keys_of(position->entry)) index_.erase({std::move(key), &*position});
  Item item = std::move(*position);
  items_.erase(position);
  return item;
}

std::vector<Shelf::Item> Shelf::take_related(std::string_view prefix) {
  std::vector<Item> taken;
  // A copy may take the name of any implied entry.
  std::vector<std::string> starts{'n' + std::string(prefix), key_of_implied_names()};
  while (!starts.empty()) {
    const auto found = index_.lower_bound({starts.back(), nullptr});
    if (found != index_.end() && found->first.first.starts_with(starts.back())) {
      add_relatives(taken.emplace_back(take(found->second)).entry, starts);
    } else {
      starts.pop_back();
    }
  }
  std::ranges::sort(taken, {}, &Item::place);
  return taken;
}

std::optional<Shelf::Item> Shelf::take_named(const std::string& name) {
  const std::string key = key_of_name(name);
  for (auto found = index_.lower_bound({key, nullptr});
       found != index_.end() && found->first.first == key; ++found) {
    if (found->second->entry.name == name) return take(found->second);
  }
  return std::nullopt;
}

}  // namespace tensorgraft
