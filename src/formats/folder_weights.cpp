#include "formats/folder_weights.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/folder_json.h"
#include "formats/shards.h"

namespace tensorgraft::model_folder {
namespace {

constexpr std::array containers{Container::safetensors, Container::torch, Container::flax};
constexpr std::array container_extensions{".safetensors", ".bin", ".msgpack"};

std::string_view stem_of(const WeightNames& names) {
  return names.library->stems.at(static_cast<std::size_t>(names.container));
}

std::string_view extension_of(const WeightNames& names) {
  return container_extensions.at(static_cast<std::size_t>(names.container));
}

std::string dotted(std::string_view variant) {
  return variant.empty() ? "" : "." + std::string(variant);
}

/// Empty when the index cannot be read.
std::optional<std::set<std::string>> files_named_by(const Path& index) {
  std::optional<std::set<std::string>> named;
  with_json(index, [&](const Json& root) {
    std::set<std::string> files;
    for (const Json& item : root.at("weight_map").object()) files.insert(item.string());
    named = std::move(files);
  });
  return named;
}

/// transformers' config may name the weights.
std::optional<Path> weights_named_in(const Path& folder) {
  std::string name;
  with_json(folder.child(config_name), [&](const Json& config) {
    if (const Json* member = config.find("transformers_weights")) name = member->string();
  });
  if (name.empty()) return std::nullopt;
  if (!is_plain_relative_path(name)) {
    throw data_loss("it names the weights {}, which lie outside its folder", in_quotes(name))
        .in_file(folder.child(config_name).text());
  }
  return folder.child(name);
}

std::optional<Path> entry_point(const Path& folder, const WeightNames& names) {
  const Path single = folder.child(names.single());
  Path index = folder.child(names.index());
  if (!index.is_file()) return single.is_file() ? std::optional(single) : std::nullopt;
  if (names.library->prefers_index || !single.is_file()) return index;
  // The single file may be only one of the shards.
  const auto named = files_named_by(index);
  return named && named->size() > 1 && named->contains(names.single()) ? index : single;
}

std::optional<Path> entry_point(const Path& folder, const std::string& variant) {
  for (const Library& library : libraries) {
    for (const Container container : containers) {
      if (auto path = entry_point(folder, WeightNames{&library, container, variant})) return path;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Path> adapter_in(const Path& folder) {
  for (const Container container : {Container::safetensors, Container::torch}) {
    Path file = folder.child(WeightNames{adapter_library, container}.single());
    if (file.is_file()) return file;
  }
  return std::nullopt;
}

bool is_index_name(std::string_view name) {
  return name.ends_with(".index.json") ||
         (name.ends_with(".json") && parent_of(parent_of(name, '.'), '.').ends_with(".index"));
}

std::optional<WeightNames> WeightNames::of(std::string_view file) {
  // A variant stands just before the last extension.
  const std::string variant(last_segment(parent_of(file, '.'), '.'));
  for (const Library& library : libraries) {
    for (const Container container : containers) {
      for (const std::string& own : {std::string(), variant}) {
        WeightNames names{&library, container, own};
        if ((file == names.single() || file == names.index()) && !ShardName::parse(own))
          return names;
      }
    }
  }
  return std::nullopt;
}

std::string WeightNames::single() const {
  return formatted("{}{}{}", stem_of(*this), dotted(variant), extension_of(*this));
}

std::string WeightNames::index() const {
  return formatted("{}{}.index{}.json", stem_of(*this), extension_of(*this), dotted(variant));
}

std::string WeightNames::shard(std::size_t number, std::size_t count) const {
  return ShardName{std::string(stem_of(*this)) + dotted(variant), number, count}.text() +=
         extension_of(*this);
}

std::vector<std::string> WeightNames::files_in(const Path& folder) const {
  std::vector<std::string> old;
  if (folder.child(single()).is_file()) old.push_back(single());
  if (!folder.child(index()).is_file()) return old;
  old.push_back(index());
  const auto named = files_named_by(folder.child(index()));
  for (const std::string& name : folder.list()) {
    if (!name.ends_with(extension_of(*this)) || name == single()) continue;
    // Another library's weights, or an optimizer's, are no shard, whatever an index says.
    const auto part = ShardName::parse(parent_of(name, '.'));
    const bool is_named_so = part && part->stem == parent_of(single(), '.');
    const bool may_be_shard = part || name.starts_with(stem_of(*this));
    if (named ? may_be_shard && named->contains(name) : is_named_so) old.push_back(name);
  }
  return old;
}

std::vector<std::string> WeightNames::files_preferred_in(const Path& folder) const {
  // Flax's loaders take their own file first.
  if (container != Container::torch) return {};
  return WeightNames{library, Container::safetensors, variant}.files_in(folder);
}

std::optional<Path> weights_in(const Path& folder) {
  if (std::optional<Path> named = weights_named_in(folder)) return named;
  if (std::optional<Path> plain = entry_point(folder, "")) return plain;
  std::set<std::string> variants;
  for (const std::string& name : folder.list()) {
    if (const std::optional<WeightNames> names = WeightNames::of(name))
      variants.insert(names->variant);
  }
  if (variants.size() > 1) {
    throw invalid_argument("the folder has the variants {}. Give the path of one's file or index",
                           some_of(std::vector(variants.begin(), variants.end())));
  }
  return variants.empty() ? std::nullopt : entry_point(folder, *variants.begin());
}

}  // namespace tensorgraft::model_folder
