#include "formats/model_folder.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/json_writer.h"
#include "base/names.h"
#include "base/text.h"
#include "base/url.h"
#include "checkpoint/attachments.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "checkpoint/outline.h"
#include "formats/folder_config.h"
#include "formats/folder_files.h"
#include "formats/folder_leftovers.h"
#include "formats/shards.h"

namespace tensorgraft::model_folder {
namespace {

/// Tied names that are not stored go with the tensor that is.
std::vector<Checkpoint> cut_into_shards(const Checkpoint& checkpoint, const SaveOptions& options) {
  // With a config, transformers ties the weights by itself, and expects no record of it.
  const bool record_ties =
      options.ties == Ties::record ||
      std::ranges::none_of(checkpoint.traits().side_files,
                           [](const auto& file) { return Path(file).name() == config_name; });
  std::vector<std::vector<Entry>> groups(1);
  std::uint64_t held = 0;
  for (const Entry& entry : checkpoint.entries()) {
    if (overfills_shard(held, entry.tensor.bytes(), options.shard_size)) {
      groups.emplace_back();
      held = 0;
    }
    held += entry.tensor.bytes();
    groups.back().push_back(entry);
    if (!record_ties || repeats_a_tie(checkpoint, entry)) continue;
    for (const Entry* tied : checkpoint.tied_to(entry)) {
      if (tied->implied) groups.back().push_back(*tied);
    }
  }
  // Each file of a folder is a flat dictionary of tensors, so none has extras.
  const Traits traits{.format = checkpoint.traits().format,
                      .metadata = checkpoint.traits().metadata};
  std::vector<Checkpoint> shards;
  shards.reserve(groups.size());
  for (std::vector<Entry>& group : groups) shards.emplace_back(std::move(group), traits);
  return shards;
}

std::string index_of(std::span<const Checkpoint> shards, std::span<const OutputFile> files) {
  std::map<std::string_view, std::string_view> weight_map;
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    for (const Entry& entry : shards[i].entries()) {
      weight_map.emplace(entry.name, files[i].name);
      bytes += entry.tensor.bytes();
    }
  }
  JsonWriter json;
  json.begin_object().key("metadata").begin_object().key("total_size").integer(bytes).end();
  json.key("weight_map").begin_object();
  for (const auto& [name, file] : weight_map) json.key(name).string(file);
  return json.end().end().finish();
}

void add_copy(const Path& folder, const std::string& name, WritePlan& plan) {
  if (plan.has_file(name)) return;
  plan.files.push_back({name, Stage::data});
  plan.files.back().segments.add_copy(folder.child(name).open());
}

/// The library that reads the input folder should find the weights in the output too.
WeightNames names_for(const Checkpoint& checkpoint, Container container) {
  const Traits& traits = checkpoint.traits();
  WeightNames names =
      WeightNames::of(traits.outline ? traits.outline->weights : "").value_or(WeightNames());
  names.container = container;
  // A variant is mostly named after its dtype.
  if (!names.variant.empty() && Outline(checkpoint.all_entries()).dtype != traits.outline->dtype)
    names.variant.clear();
  return names;
}

void add_weights(const Checkpoint& checkpoint, const WeightNames& names, FileContext context,
                 LayOut lay_out) {
  WritePlan& plan = context.plan;
  plan.parts = cut_into_shards(checkpoint, context.options);
  const std::size_t count = plan.parts.size();
  if (count == 1) {
    plan.files.push_back({names.single(), Stage::index, lay_out(plan.parts[0], context)});
    return;
  }
  for (std::size_t i = 0; i < count; ++i) {
    plan.files.push_back({names.shard(i + 1, count), Stage::data, lay_out(plan.parts[i], context)});
    context.recorded = {};
  }
  std::string index = index_of(plan.parts, plan.files);
  plan.files.push_back({names.index(), Stage::index});
  plan.files.back().segments.add_literal(std::move(index));
}

void add_own_files(const Checkpoint& checkpoint, WritePlan& plan) {
  const std::shared_ptr<const Path>& source = checkpoint.traits().folder;
  for (const std::string& file : checkpoint.traits().side_files) {
    // Only the folder has the credentials of its URL, or leads into its archive.
    const Path path = source && (is_url(file) || checkpoint.traits().archive)
                          ? source->with_text(file)
                          : Path(file);
    std::optional<std::string> text =
        path.name() == config_name ? updated_config(path, checkpoint, plan.concerns) : std::nullopt;
    if (!text) {
      add_copy(path.parent(), path.name(), plan);
      continue;
    }
    plan.files.push_back({path.name(), Stage::data});
    plan.files.back().segments.add_literal(std::move(*text));
    plan.notes.push_back(formatted("{} is updated to fit the output", config_name));
  }
  for (const std::string& name :
       source ? files_named_by_configs(*source) : std::vector<std::string>())
    add_copy(*source, name, plan);
}

/// Whatever no config names, and other weights such as an optimizer's, which no edit has seen.
void note_not_copied(const Checkpoint& checkpoint, const Path& folder, WritePlan& plan) {
  const Traits& traits = checkpoint.traits();
  std::set<std::string> handled;
  for (const OutputFile& file : plan.files)
    handled.insert(file.name.substr(0, file.name.find('/')));
  for (const Attachment& file : attachments_of(checkpoint)) handled.insert(file.name);
  if (traits.outline) handled.insert(traits.outline->weights);
  if (const auto names = WeightNames::of(traits.outline ? traits.outline->weights : "")) {
    for (const std::string& name : names->files_in(*traits.folder)) handled.insert(name);
  }
  std::vector<std::string> others = traits.folder->list();
  std::erase_if(others, [&](const std::string& name) {
    return name.starts_with('.') || handled.contains(name) || folder.child(name).exists();
  });
  if (!others.empty())
    plan.notes.push_back("not copied from the input folder: " + some_of(others, 10));
}

/// A quantized layer's state is a tuple, which the flat dict in a folder cannot hold.
void doubt_packed_weights(const Checkpoint& checkpoint, WritePlan& plan) {
  std::vector<std::string> packed;
  for (const Entry& entry : checkpoint.entries()) {
    if (contains(entry.name, "_packed_params._packed_params.")) packed.push_back(entry.name);
  }
  if (packed.empty()) return;
  plan.concerns.push_back(
      {{"companion", std::move(packed),
        "a quantized layer cannot load these from a folder. Write one .pt file"},
       {},
       "you will read them by name"});
}

/// transformers puts an adapter that lies in a model's folder on top of the model.
void handle_adapter(const Checkpoint& checkpoint, const WeightNames& names, const Path& folder,
                    WritePlan& plan) {
  if (names.library == adapter_library) return;
  const std::shared_ptr<const Path>& source = checkpoint.traits().folder;
  if (plan.has_file(adapter_config_name)) {
    if (const auto weights = source ? adapter_in(*source) : std::nullopt)
      add_copy(*source, weights->name(), plan);
  } else if (std::ranges::any_of(checkpoint.entries(), merge_of) &&
             folder.child(adapter_config_name).is_file()) {
    plan.concerns.push_back(
        {{"adapter",
          {},
          "the folder holds an adapter, which transformers would add to the merged weights. Write "
          "to another folder"},
         {},
         "you will take the adapter's files out of it"});
  }
}

WritePlan plan_model(const Checkpoint& checkpoint, const Path& folder, const SaveOptions& options,
                     Container container, LayOut lay_out) {
  WritePlan plan;
  const Traits& traits = checkpoint.traits();
  const WeightNames names = names_for(checkpoint, container);
  add_weights(checkpoint, names,
              {true, options, plan, checkpoint.all_entries(),
               traits.side_files.empty() ? nullptr : traits.settings.get()},
              lay_out);
  add_own_files(checkpoint, plan);
  handle_adapter(checkpoint, names, folder, plan);
  plan.old_files = names.files_in(folder);
  std::ranges::move(names.files_preferred_in(folder), std::back_inserter(plan.old_files));
  displace_variants(checkpoint, names, folder, plan);
  displace_stale_files(checkpoint, folder, plan);
  doubt_old_config(checkpoint, names, folder, plan);
  doubt_packed_weights(checkpoint, plan);
  if (traits.folder) note_not_copied(checkpoint, folder, plan);
  return plan;
}

/// The entries that came from one component, under the names that they had in its own folder.
Checkpoint component_of(const Checkpoint& pipeline, const std::string& component,
                        bool keeps_prefix) {
  Traits traits = pipeline.traits().outline->components.at(component);
  std::vector<Entry> entries;
  for (const Entry& entry : pipeline.all_entries()) {
    const auto name = keeps_prefix ? below(entry.name, component, '.')
                                   : std::optional<std::string_view>(entry.name);
    if (!name) continue;
    Entry& own = entries.emplace_back(entry);
    own.name = *name;
    own.origin = std::string(below(entry.origin.view(), component, '.').value_or(""));
    if (keeps_prefix) own.variable = below(entry.variable, component, '.').value_or("");
  }
  return Checkpoint(std::move(entries), std::move(traits));
}

void add_subfolder(const std::string& name, WritePlan own, WritePlan& plan) {
  for (OutputFile& file : own.files)
    plan.files.emplace_back(std::move(file)).name.insert(0, name + "/");
  for (const std::string& file : own.old_files) plan.old_files.push_back(child_of(name, file, '/'));
  for (const std::string& note : own.notes) plan.notes.push_back(printable(name) + ": " + note);
  std::ranges::move(own.parts, std::back_inserter(plan.parts));
  std::ranges::move(own.concerns, std::back_inserter(plan.concerns));
}

/// Each component goes back into its subfolder. What is left of one alone is a folder of its own.
WritePlan plan_pipeline(const Checkpoint& checkpoint, const Path& folder,
                        const SaveOptions& options, Container container, LayOut lay_out) {
  const Traits& traits = checkpoint.traits();
  const auto top_of = [](std::string_view name) {
    return std::string(name.substr(0, name.find('.')));
  };
  std::set<std::string> origins;
  std::vector<std::string> strays;
  for (const Entry& entry : checkpoint.entries()) {
    origins.insert(top_of(entry.origin.view()));
    if (!traits.outline->components.contains(top_of(entry.name))) strays.push_back(entry.name);
  }
  const auto plan_part = [&](const Checkpoint& part, const Path& where) {
    WritePlan own = plan_model(part, where, options, container, lay_out);
    own.parts.push_back(part);
    return own;
  };
  if (origins.size() == 1 && strays.size() == checkpoint.entries().size() &&
      traits.outline->components.contains(*origins.begin()))
    return plan_part(component_of(checkpoint, *origins.begin(), false), folder);
  if (!strays.empty()) {
    throw invalid_argument(
        "{} would lie in no component of the pipeline. Write a single file instead",
        some_of(strays));
  }
  WritePlan plan;
  for (const std::string& name : components_of(*traits.folder)) {
    if (!traits.outline->components.contains(name)) {
      // A tokenizer or a scheduler has no weights.
      WritePlan own;
      for (const std::string& file : traits.folder->child(name).list()) {
        if (is_own_file(file)) add_copy(traits.folder->child(name), file, own);
      }
      displace_stale_files(checkpoint, folder.child(name), own);
      add_subfolder(name, std::move(own), plan);
    } else if (const Checkpoint part = component_of(checkpoint, name, true);
               !part.entries().empty()) {
      add_subfolder(name, plan_part(part, folder.child(name)), plan);
    } else {
      plan.concerns.push_back({{"config",
                                {},
                                formatted("{} names the component {}, whose tensors are all gone",
                                          pipeline_index_name, in_quotes(name))},
                               {},
                               "you will pass that component to the pipeline yourself"});
    }
  }
  add_own_files(checkpoint, plan);
  note_not_copied(checkpoint, folder, plan);
  return plan;
}

}  // namespace

Destination file_or_folder(const Path& path, const Checkpoint& checkpoint,
                           const SaveOptions& options) {
  // An index stands for its folder, as it does when it is read.
  if (is_index_name(path.name()) && !path.means_directory()) return {path.parent(), "model", true};
  // From a folder, a new name without an extension is meant as one too.
  const bool stays_folder =
      !checkpoint.traits().side_files.empty() && !path.is_file() && !contains(path.name(), ".");
  if (options.shard_size > 0 || path.means_directory() || stays_folder)
    return {path, "model", true};
  return {path.parent(), path.name()};
}

std::optional<Destination> folder_of_copy(const Path& path, const Checkpoint& checkpoint) {
  const std::shared_ptr<const Outline>& outline = checkpoint.traits().outline;
  Destination destination = file_or_folder(path, checkpoint, {});
  if (!outline || !destination.is_folder) return std::nullopt;
  destination.name = outline->weights;
  return destination;
}

void complete_copy(const Checkpoint& checkpoint, const Destination& destination, WritePlan& plan) {
  const Path& folder = destination.directory;
  const std::optional<WeightNames> names = WeightNames::of(destination.name);
  if (names) plan.old_files = names->files_in(folder);
  add_own_files(checkpoint, plan);
  displace_stale_files(checkpoint, folder, plan);
  note_not_copied(checkpoint, folder, plan);
  const std::optional<Path> others = weights_in(folder);
  if (!others || plan.has_file(others->name()) ||
      std::ranges::count(plan.old_files, others->name()) > 0)
    return;
  plan.concerns.push_back(
      {{"config",
        {},
        formatted("the folder also holds {}, and would still open as that",
                  in_quotes(others->name()))},
       {},
       "you will open the output as " + in_quotes(folder.child(destination.name).text())});
}

WritePlan plan_files(const Checkpoint& checkpoint, const Destination& destination,
                     const SaveOptions& options, Container container, LayOut lay_out) {
  const std::shared_ptr<const Outline>& outline = checkpoint.traits().outline;
  if (destination.is_folder) {
    return (outline && !outline->components.empty() ? plan_pipeline : plan_model)(
        checkpoint, destination.directory, options, container, lay_out);
  }
  WritePlan plan;
  Segments file = lay_out(checkpoint, {false, options, plan, checkpoint.all_entries(), nullptr});
  plan.files.push_back({destination.name, Stage::index, std::move(file)});
  doubt_shadowed(destination, plan);
  if (const std::optional<WeightNames> names = WeightNames::of(destination.name))
    doubt_old_config(checkpoint, *names, destination.directory, plan);
  return plan;
}

}  // namespace tensorgraft::model_folder
