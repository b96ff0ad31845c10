#include <algorithm>
#include <unordered_set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/outline.h"
#include "checkpoint/settings.h"
#include "codec/json.h"
#include "codec/text_file.h"
#include "formats/folder_files.h"
#include "formats/folder_weights.h"
#include "formats/huggingface/huggingface.h"
#include "formats/huggingface/original_shards.h"
#include "formats/huggingface/stale_index.h"
#include "formats/huggingface/ties.h"
#include "formats/model_files.h"

namespace tensorgraft::huggingface {
namespace {

using namespace model_folder;

constexpr std::size_t shards_at_once = 64;

bool is_index(const Candidate& candidate) {
  return starts_json_object(candidate.head) &&
         (contains(decode_text(candidate.head), "\"weight_map\"") ||
          is_index_name(candidate.path.name()));
}

std::optional<Path> locate(const Candidate& candidate) {
  if (candidate.type != FileType::directory) {
    return is_index(candidate) ? std::optional(candidate.path) : std::nullopt;
  }
  if (candidate.path.child(pipeline_index_name).is_file() || weights_in(candidate.path))
    return candidate.path;
  // An index may have any stem.
  for (const char* ending : {".safetensors.index.json", ".bin.index.json", ".msgpack.index.json"}) {
    std::vector<std::string> indexes = candidate.path.list();
    std::erase_if(indexes, [&](const std::string& name) { return !name.ends_with(ending); });
    if (indexes.size() == 1) return candidate.path.child(indexes[0]);
  }
  return std::nullopt;
}

Contents open_shard(const Path& index, const std::string& name, Damage& damage) {
  const Path path = index.sibling(name);
  if (!path.is_file()) {
    throw not_found("this shard is missing, though {} names it. Copy or download it",
                    printable(index.name()))
        .in_file(path.text());
  }
  const Candidate shard(path);
  if (is_index(shard)) {
    throw data_loss("{} is an index, not a shard", in_quotes(name)).in_file(index.text());
  }
  return open_file(shard, damage);
}

using NamesByShard = std::map<std::string, std::vector<std::string>>;

/// Lets a store fetch the headers of the next few shards at once.
void prepare_shards(const Path& index, const NamesByShard& shards, const std::string& first) {
  std::vector<std::string> paths;
  for (auto shard = shards.find(first); shard != shards.end() && paths.size() < shards_at_once;
       ++shard) {
    if (is_plain_file_name(shard->first)) paths.push_back(index.sibling(shard->first).text());
  }
  index.files().prepare(paths);
}

void add_shard(Contents& model, Contents shard) {
  std::uint32_t ties_before = 0;
  if (std::ranges::any_of(shard.entries, &Entry::tie)) {
    for (const Entry& entry : model.entries) ties_before = std::max(ties_before, entry.tie);
  }
  for (Entry& entry : shard.entries) {
    if (entry.tie != 0) entry.tie += ties_before;
    model.entries.push_back(std::move(entry));
  }
  std::ranges::move(shard.amendments, std::back_inserter(model.amendments));
  const Traits& traits = shard.traits;
  model.traits.format = traits.format;
  model.traits.description = traits.description;
  model.traits.metadata.insert(traits.metadata.begin(), traits.metadata.end());
  model.traits.notes.insert(model.traits.notes.end(), traits.notes.begin(), traits.notes.end());
}

Contents open_shards(const Candidate& index, Damage& damage) {
  NamesByShard names_by_shard;
  std::map<std::string, std::string> shard_of;
  const Json root = Json::read_file(*index.file);
  for (const Json& item : root.at("weight_map").object()) {
    names_by_shard[item.string()].push_back(item.key());
    shard_of[item.key()] = item.string();
  }
  StaleIndex stale(index.path, damage);
  for (const std::string& file : stale.other_shards(names_by_shard)) names_by_shard[file];

  Contents model;
  std::vector<OriginalShards::Shard> originals;
  for (std::size_t number = 0; const auto& [file, names] : names_by_shard) {
    if (number++ % shards_at_once == 0) prepare_shards(index.path, names_by_shard, file);
    if (!is_plain_file_name(file)) {
      throw data_loss("the index names {}, which is not a file of its own folder", in_quotes(file))
          .in_tensor(names.front());
    }
    Contents shard;
    try {
      shard = open_shard(index.path, file, damage);
    } catch (const Error& error) {
      if (!is_damage(error)) throw;
      if (names.empty()) damage.add(error);
      for (const std::string& name : names) stale.note_missing(name, error);
      continue;
    }
    std::unordered_set<std::string_view> held;
    for (const Entry& entry : shard.entries) held.insert(entry.name);
    for (const std::string& name : names) {
      if (!held.contains(name)) stale.note_missing(name, file);
    }
    std::vector<std::string> unlisted;
    for (const Entry& entry : shard.entries) {
      if (entry.implied) continue;
      const auto [listed, added] = shard_of.emplace(entry.name, file);
      if (listed->second != file) stale.note_misplaced(entry.name, file, listed->second);
      if (added) unlisted.push_back(entry.name);
    }
    if (auto original = std::dynamic_pointer_cast<const Original>(shard.traits.extras))
      originals.push_back({file, std::move(original), {held.begin(), held.end()}});
    model.traits.separator = shard.traits.separator;
    add_shard(model, std::move(shard));
    if (!unlisted.empty()) {
      model.traits.notes.push_back(formatted(
          "{} also holds {}, which the index does not list; included, as transformers does",
          printable(file), some_of(unlisted)));
    }
  }
  stale.settle(model.entries);
  if (!originals.empty() && damage.errors().empty() && originals.size() == names_by_shard.size())
    model.traits.extras =
        std::make_shared<OriginalShards>(model.entries, index.file, std::move(originals));
  return model;
}

void read_config(Contents& model, const Path& path, const Damage& damage) {
  try {
    const Json config = Json::read_file(*path.open());
    model.traits.settings = settings_in(config, path.name());
    // What is left of a model says too little about its ties.
    if (!damage.has_lost_any()) imply_tied_names(model.entries, config);
  } catch (const Error& error) {
    model.traits.notes.push_back(formatted("{} is not read for tied weights and sizes: {}",
                                           printable(path.text()), error.cause()));
  }
}

/// Older quantizers wrote a file of their own, and left config.json as it was.
void read_quantizer_file(Traits& traits, const Path& folder) {
  for (const auto& [name, method] : quantizer_files) {
    const Path path = folder.child(name);
    if (traits.settings && traits.settings->quantization_config) return;
    if (std::ranges::count(traits.side_files, path.absolute().text()) == 0) continue;
    try {
      Settings settings = traits.settings ? *traits.settings : Settings();
      settings.quantization_config = std::make_shared<const Json>(Json::read_file(*path.open()));
      const Json* stated = settings.quantization_config->find("quant_method");
      settings.quantization = stated != nullptr ? stated->string() : method;
      traits.settings = std::make_shared<const Settings>(std::move(settings));
    } catch (const Error& error) {
      traits.notes.push_back(
          formatted("{} is not read: {}", printable(path.text()), error.cause()));
    }
  }
}

/// Describes the entries, which an outline needs.
void add_folder(Contents& model, const Path& folder, std::string weights, const Damage& damage) {
  add_side_files(folder, model.traits);
  if (folder.child(config_name).is_file()) read_config(model, folder.child(config_name), damage);
  read_quantizer_file(model.traits, folder);
  model.describe_entries();
  auto outline = std::make_shared<Outline>(model.entries);
  outline->weights = std::move(weights);
  model.traits.outline = std::move(outline);
}

Contents open_model(const Path& folder, const Path& weights_path, Damage& damage) {
  const Candidate weights(weights_path);
  Contents model = within_file(weights.path.text(), [&] {
    return is_index(weights) ? open_shards(weights, damage) : open_file(weights, damage);
  });
  add_folder(model, folder, weights.path.name(), damage);
  return model;
}

/// The names of each component's tensors start with that of its subfolder.
Contents open_pipeline(const Path& folder, Damage& damage) {
  Contents pipeline;
  auto outline = std::make_shared<Outline>(pipeline.entries);
  for (const std::string& name : components_of(folder)) {
    const Path subfolder = folder.child(name);
    const std::optional<Path> weights =
        within_file(subfolder.text(), [&] { return weights_in(subfolder); });
    if (!weights && (subfolder.child(config_name).is_file() || !subfolder.is_directory())) {
      damage.add(not_found("this component is missing or has no weights, though {} names it",
                           pipeline_index_name)
                     .in_file(subfolder.text()));
    }
    if (!weights) continue;
    Contents component = open_model(subfolder, *weights, damage);
    outline->components.emplace(name, component.traits);
    for (Entry& entry : component.entries) {
      entry.origin = entry.name = child_of(name, entry.name, '.');
      if (!entry.variable.empty()) entry.variable = child_of(name, entry.variable, '.');
    }
    add_shard(pipeline, std::move(component));
  }
  add_side_files(folder, pipeline.traits);
  pipeline.traits.outline = std::move(outline);
  pipeline.is_described = true;
  return pipeline;
}

Contents open(const Candidate& located, Damage& damage) {
  const bool is_folder = located.type == FileType::directory;
  const Path folder = is_folder ? located.path : located.path.parent();
  const std::optional<Path> weights = is_folder ? weights_in(folder) : located.path;
  const bool is_pipeline = is_folder && (!weights || folder.child(pipeline_index_name).is_file());
  Contents model =
      is_pipeline ? open_pipeline(folder, damage) : open_model(folder, *weights, damage);
  model.traits.path = located.path.text();
  model.traits.description = formatted("Hugging Face {}, {}", is_pipeline ? "pipeline" : "folder",
                                       model.traits.description);
  return model;
}

}  // namespace

FormatReader reader() { return {locate, open}; }

}  // namespace tensorgraft::huggingface

namespace tensorgraft {

void add_model_files(Contents& model, const Path& folder, const Damage& damage) {
  if (!model.traits.folder && folder.child(model_folder::config_name).is_file())
    huggingface::add_folder(model, folder, "", damage);
}

}  // namespace tensorgraft
