#include "graft/defaults.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/settings.h"
#include "edit/adapters/adapter.h"

namespace tensorgraft {
namespace {

bool leaves_names_alone(const GraftOptions& options) {
  return options.edits.empty() && options.map.empty() && !options.listed_only;
}

/// One name for a tensor of an adapter as PEFT saves it and as it holds it.
std::string saved_name_of(std::string_view name) {
  const std::optional<AdapterKey> key = AdapterKey::parse(name);
  if (!key) return without_peft_wrappers(name);
  return without_peft_wrappers(key->module) + "." + std::string(key->mark) +
         (name.ends_with(".bias") ? ".bias" : "");
}

}  // namespace

bool is_renamed_in_memory(const Checkpoint& source, const Checkpoint& target,
                          const GraftOptions& options) {
  const SettingsPtr& from = source.traits().settings;
  const SettingsPtr& to = target.traits().settings;
  const auto is_absent_from = [](const Checkpoint& other) {
    return [&](const Entry& entry) { return other.find(entry.name) == nullptr; };
  };
  const bool is_live = source.traits().format.empty() || target.traits().format.empty();
  return leaves_names_alone(options) && is_live && from && to && from->library == "transformers" &&
         from->model_type == to->model_type && from->architecture == to->architecture &&
         std::ranges::any_of(source.entries(), is_absent_from(target)) &&
         std::ranges::any_of(target.entries(), is_absent_from(source));
}

GraftOptions for_saved_adapter(const Checkpoint& source, const Checkpoint& target,
                               GraftOptions options) {
  if (!leaves_names_alone(options) || !is_adapter_alone(source) || is_adapter_alone(target))
    return options;
  std::set<std::string_view> adapters;
  for (const Entry& entry : target.entries()) {
    if (const auto key = AdapterKey::parse(entry.name)) adapters.insert(key->adapter);
  }
  // Of several adapters, the files do not say which one is meant.
  if (adapters.size() != 1) return options;
  std::map<std::string, std::string_view> saved;
  for (const Entry& entry : source.entries()) saved.emplace(saved_name_of(entry.name), entry.name);
  const bool is_selected = !options.only.empty();
  for (const Entry& entry : target.entries()) {
    const auto found = saved.find(saved_name_of(entry.name));
    const bool is_saved = found != saved.end() && !contains(entry.name, ".original_module.");
    if (is_saved) options.map.push_back({entry.name, std::string(found->second)});
    const bool is_trained =
        AdapterKey::parse(entry.name) || contains(entry.name, ".modules_to_save.");
    if (!is_selected && (is_saved || is_trained)) options.only.push_back(escape_glob(entry.name));
  }
  return options;
}

}  // namespace tensorgraft
