#include "formats/torch/training.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "formats/torch/assembly.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;
using Kind = ProgressItem::Kind;

/// The dicts around an optimizer are few and small.
constexpr std::size_t deepest = 3;
constexpr std::size_t most_keys = 128;

bool is_scheduler(Value value) {
  if (value.is_sequence() && !value.items().empty()) value = value[0];
  return value.is(Type::dict) && value.items().size() <= 2 * most_keys && value.find("last_epoch");
}

bool is_progress(std::string_view key, Value value) {
  constexpr std::array states{"scaler", "scheduler", "schedulers", "loops", "rng"};
  constexpr std::array counters{"epoch",     "step",    "steps", "iter", "iters",
                                "iteration", "updates", "seen",  "loss", "best"};
  constexpr std::array settings{"max",    "total",   "num",   "warmup",       "per",  "every",
                                "config", "cfg",     "args",  "size",         "fn",   "weight",
                                "type",   "name",    "accum", "accumulation", "eval", "save",
                                "log",    "logging", "decay", "train",        "lr"};
  std::string lower = lowercase(key);
  std::ranges::replace(lower, '-', '_');
  const std::vector<std::string_view> words = split(lower, '_');
  const auto has_any = [&](const auto& known) {
    return std::ranges::find_first_of(words, known) != words.end();
  };
  if (value.is(Type::dict) && value.find("_growth_tracker")) return true;  // A gradient scaler.
  if (has_any(states)) return !has_any(settings) || words[0] == "lr";
  // `iter_num` counts and `num_iters` is a setting. A dict under `best` or `loss` is a model.
  const bool counts = words[0] == "best" || words.back() == "num" || lower == "num_updates";
  return has_any(counters) && !value.mapping() && (counts || !has_any(settings));
}

/// Dicts that hold counters, and no optimizer.
bool keeps_counters(std::string_view key) {
  return key == "meta" || key == "progress" || key.ends_with("_state");
}

/// Returns whether there is an optimizer among them.
bool collect(Value container, std::vector<std::string>& keys, std::vector<ProgressItem>& items) {
  const Value dict = container.mapping().value_or(Value());
  const bool is_plain = container.is(Type::dict) || container.name() == "OrderedDict";
  if (!is_plain || !dict.is(Type::dict) || (!keys.empty() && dict.items().size() > 2 * most_keys))
    return false;
  const std::size_t before = items.size();
  bool has_optimizer = false;
  for (std::size_t i = 1; i < dict.items().size(); i += 2) {
    if (!dict[i - 1].is_string()) continue;
    const Value value = dict[i];
    keys.emplace_back(dict[i - 1].text());
    if (is_optimizer(value) && (value.is_sequence() || value.find("param_groups"))) {
      has_optimizer = true;
      items.push_back({keys, Kind::optimizer, value});
    } else if (is_scheduler(value)) {
      items.push_back({keys, Kind::scheduler, value});
    } else if (keys.size() < deepest && collect(value, keys, items)) {
      has_optimizer = true;
    } else if (is_progress(keys.back(), value) && !contains(keys.back(), ".")) {
      items.push_back({keys, Kind::other, value});
    }
    keys.pop_back();
  }
  if (!has_optimizer && !keys.empty() &&
      (!keeps_counters(keys.back()) || is_progress(keys.back(), container)))
    items.resize(before, {{}, Kind::other, {}});
  return has_optimizer;
}

/// Sets `dict[keys[0]][keys[1]]...`.
void put(pickle::Document& document, Value container, std::span<const std::string> keys,
         Value value) {
  const std::optional<Value> dict = container.mapping();
  if (!dict)
    throw invalid_argument("the target has no dict in which to put {}", in_quotes(keys[0]));
  std::size_t at = 0;
  const std::size_t size = dict->items().size();
  while (at < size && !((*dict)[at].is_string() && (*dict)[at].text() == keys[0])) at += 2;
  if (at == size) document.append(*dict, {document.text(keys[0]), document.node(Type::dict)});
  if (keys.size() == 1) {
    dict->items()[at + 1] = value;
  } else {
    put(document, (*dict)[at + 1], keys.subspan(1), value);
  }
}

}  // namespace

std::string ProgressItem::name() const { return joined(keys, {&separator, 1}); }

std::vector<ProgressItem> progress_in(const ObjectTree& tree) {
  std::vector<std::string> keys;
  std::vector<ProgressItem> items;
  collect(tree.places[0].value, keys, items);
  return items;
}

Value assemble_with_progress(std::span<const Entry> entries, const TorchExtras& extras,
                             Builder& builder) {
  const Progress& progress = *extras.progress();
  // The slots come after the entries of the file itself.
  const auto slots = std::ranges::find_if(
      entries, [&](const Entry& entry) { return progress.slots.contains(entry.origin.string()); });
  const std::size_t expected = extras.drops_optimizer() ? 0 : progress.slots.size();
  if (std::cmp_not_equal(entries.end() - slots, expected) ||
      !std::all_of(slots, entries.end(), [&](const Entry& entry) {
        return progress.slots.contains(entry.origin.string());
      })) {
    throw invalid_argument(
        "a resumed optimizer is written whole or not at all. Use --drop-optimizer, or leave its "
        "tensors as they are");
  }
  for (const Entry& slot : std::span(slots, entries.end()))
    builder.replace(progress.slots.at(slot.origin.string()), builder.tensor(slot, nullptr));

  const Archive& archive = dynamic_cast<const TorchExtras&>(*progress.source).tree().archive;
  std::vector<std::pair<const ProgressItem*, Value>> copies;
  for (const ProgressItem& item : progress.items) {
    if (const auto copy = builder.copy_from(archive, item.value)) copies.emplace_back(&item, *copy);
  }
  const Value root = assemble({entries.begin(), slots}, &extras, builder);
  for (const auto& [item, copy] : copies) put(builder.document(), root, item->keys, copy);
  return root;
}

}  // namespace tensorgraft::torch
