#include "formats/folder_leftovers.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/attachments.h"
#include "checkpoint/outline.h"
#include "formats/folder_files.h"
#include "formats/reader.h"

namespace tensorgraft::model_folder {

void displace_stale_files(const Checkpoint& checkpoint, const Path& folder, WritePlan& plan) {
  std::set<std::string> written;
  for (const OutputFile& file : plan.files) written.insert(file.name);
  for (const Attachment& file : attachments_of(checkpoint)) written.insert(file.name);
  std::vector<std::string> stale;
  const bool brings_tokenizer = std::ranges::any_of(written, holds_tokens);
  const bool brings_config =
      written.contains(std::string(config_name)) && folder.child(config_name).is_file();
  for (const std::string& name :
       brings_tokenizer || brings_config ? folder.list() : std::vector<std::string>()) {
    const bool is_stale = (brings_tokenizer && is_tokenizer_file(name)) ||
                          (brings_config && is_config_file(name) && name != adapter_config_name &&
                           name != "params.json");
    if (is_stale && !written.contains(name) && folder.child(name).is_file()) stale.push_back(name);
  }
  if (!stale.empty()) plan.notes.push_back("removed with the old model: " + some_of(stale));
  std::ranges::move(stale, std::back_inserter(plan.old_files));
}

void displace_variants(const Checkpoint& checkpoint, const WeightNames& names, const Path& folder,
                       WritePlan& plan) {
  const std::shared_ptr<const Path>& source = checkpoint.traits().folder;
  const auto config = std::ranges::find(plan.files, config_name, &OutputFile::name);
  if (config == plan.files.end()) return;
  const bool is_in_place = source && folder.is_same_as(source->text());
  for (const std::string& file : folder.list()) {
    const std::optional<WeightNames> other = WeightNames::of(file);
    if (!other || other->library != names.library || other->variant == names.variant) continue;
    if (!is_in_place) {
      for (std::string& own : other->files_in(folder)) {
        if (std::ranges::count(plan.old_files, own) == 0) plan.old_files.push_back(std::move(own));
      }
    } else if (!config->segments.reads_sources()) {
      plan.concerns.push_back(
          {{"config", {}, formatted("the new config.json would not fit {}", in_quotes(file))},
           {},
           "you will remove that variant, or edit it too"});
    }
  }
}

void doubt_old_config(const Checkpoint& checkpoint, const WeightNames& names, const Path& folder,
                      WritePlan& plan) {
  const std::vector<std::string> old = names.files_in(folder);
  if (old.empty() || plan.has_file(config_name) || !folder.child(config_name).is_file()) return;
  const auto counts = [](const Outline& outline) {
    std::map<std::string_view, std::size_t> layers;
    for (const auto& [stack, own] : outline.layers) layers[stack] = own.size();
    return layers;
  };
  try {
    Damage damage;
    const Outline before(open_file(folder.child(old.front()), damage).entries);
    const Outline after(checkpoint.all_entries());
    if (before.dtype == after.dtype && counts(before) == counts(after)) return;
  } catch (const Error&) {
    return;  // Weights that cannot be read show nothing.
  }
  plan.concerns.push_back(
      {{"config",
        {},
        "the folder's config.json is for weights of another dtype or with other layers. With "
        "folders as the input and the output, it is updated"},
       {},
       "you will correct config.json, or it fits the new weights"});
}

void doubt_shadowed(const Destination& destination, WritePlan& plan) {
  const std::optional<WeightNames> names = WeightNames::of(destination.name);
  if (!names) return;
  std::vector<std::string> preferred = names->files_preferred_in(destination.directory);
  if (names->library->prefers_index && destination.directory.child(names->index()).is_file())
    preferred.push_back(names->index());
  if (preferred.empty()) return;
  plan.concerns.push_back(
      {{"config",
        {},
        formatted("the folder also holds {}, which its library loads in place of the output. To "
                  "replace that, give the folder as the output",
                  in_quotes(preferred.front()))},
       {},
       "you will load this file by its name"});
}

}  // namespace tensorgraft::model_folder
