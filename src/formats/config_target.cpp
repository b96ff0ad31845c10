#include "formats/config_target.h"

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/facts.h"
#include "checkpoint/outline.h"
#include "checkpoint/settings.h"
#include "codec/json.h"
#include "formats/folder_files.h"
#include "formats/folder_weights.h"
#include "formats/hub_cache.h"
#include "formats/reader.h"
#include "formats/writer.h"
#include "tensorgraft/files.h"

namespace tensorgraft {
namespace {

ModelBuilder& model_builder() {
  static ModelBuilder builder = [](const std::string&, const std::string&) -> BuiltModel {
    throw unimplemented("a config without weights is a target only for the Python package");
  };
  return builder;
}

Checkpoint open_config(const Path& config, const Checkpoint& source) {
  const SourcePtr file = config.open();
  const SettingsPtr stated = settings_in(Json::read_file(*file), config.name());
  Settings settings = stated ? *stated : Settings();
  const SettingsPtr& old = source.traits().settings;
  const bool is_same_type = old && old->model_type == settings.model_type;
  auto [architecture, entries] =
      model_builder()(file->read_string(0, file->size()), is_same_type ? old->architecture : "");
  settings.architecture = std::move(architecture);

  describe(entries, &settings);
  // A match by values must not take these for trained ones, nor spend time on making them.
  for (Entry& entry : entries) {
    const auto initial = std::make_shared<const Tensor>(entry.tensor);
    change_facts(entry, [&](Facts& facts) { facts.initial_values = initial; });
    entry.tensor = Tensor::spec(initial->dtype(), initial->shape());
  }
  Traits traits{.format = std::string(format_writers().front().name),
                .description = "config",
                .path = config.text(),
                .settings = std::make_shared<const Settings>(std::move(settings)),
                .outline = std::make_shared<const Outline>(entries)};
  model_folder::add_side_files(config.parent(), traits);
  return Checkpoint(std::move(entries), std::move(traits));
}

}  // namespace

void install_model_builder(ModelBuilder builder) { model_builder() = std::move(builder); }

std::optional<Path> config_alone(const Path& path) {
  const bool is_named = path.name() == model_folder::config_name;
  // An id whose weights are not cached must not pass for a model that has only initial values.
  Path config = is_named ? hub_cache::resolved(path) : path.child(model_folder::config_name);
  if (!config.is_file()) return std::nullopt;
  // A spec may have any name.
  const auto is_spec = [&] { return Json::read_file(*config.open()).find("tensors") != nullptr; };
  if (is_named ? within_file(config.text(), is_spec) : holds_checkpoint(path)) return std::nullopt;
  return config;
}

Checkpoint open_target(const std::string& path, const Checkpoint& source) {
  // In a store, looking for a config first would cost every job some requests.
  try {
    return open(path);
  } catch (Error& error) {
    const Path given(path);
    if (const std::optional<Path> config = config_alone(given))
      return within_file(config->text(), [&] { return open_config(*config, source); });
    if (error.file() != path && config_alone(hub_cache::resolved(given))) {
      // After a bare name, the file would be taken for the model of an organisation.
      const bool is_bare = path.find_first_of("/@") == std::string::npos;
      const Path config = Path(is_bare ? path + "@main" : path).child(model_folder::config_name);
      error.with_hint("For a new model of that config, give " + shell_word(config.text()));
    }
    throw;
  }
}

}  // namespace tensorgraft
