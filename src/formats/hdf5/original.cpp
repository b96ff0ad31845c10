#include "formats/hdf5/original.h"

#include <algorithm>
#include <ranges>

#include "base/errors.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "codec/json.h"
#include "formats/hdf5/hdf5.h"

namespace tensorgraft::hdf5 {

std::vector<std::string> OriginalPackage::contents() const {
  if (package_.others.empty()) return {};
  return {"the Keras model's config and assets"};
}

std::string OriginalPackage::extension() const {
  if (kind_ != FileKind::keras_3) return ".h5";
  return std::string(package_.is_archive ? archive_extension
                     : package_.index    ? index_extension
                                         : weights_extension);
}

std::vector<Patch> OriginalPackage::patches_for(const SourcePtr& file,
                                                std::span<const Entry* const> changed) const {
  std::map<std::uint64_t, const Entry*> by_offset;
  std::vector<Patch> patches;
  for (const Entry* entry : changed) {
    if (entry->tensor.elements() == 0) continue;
    const auto found = ranges.find(entry->name);
    if (found == ranges.end()) {
      throw unimplemented(
          "the target does not store it as one plain run of bytes, so it cannot be replaced. Write "
          "another format, or save the target without chunks and compression")
          .in_tensor(entry->name);
    }
    const auto& [source, offset, size] = found->second;
    if (source != file) continue;
    // Hard links are tied, and so have one value.
    const auto [first, is_new] = by_offset.emplace(offset, entry);
    if (is_new || entry->tie == 0 || entry->tie != first->second->tie)
      patches.push_back({offset, size, {}, entry->tensor, entry->name});
  }
  return patches;
}

/// A file under the ending of another kind would be loaded as that kind, or not at all.
void OriginalPackage::require_loadable(const std::string& name) const {
  const std::string lower = lowercase(name);
  bool fits = true;
  if (lower.ends_with(archive_extension)) {
    fits = !package_.others.empty() && !package_.index;
  } else if (lower.ends_with(index_extension) || package_.index) {
    fits = package_.index && lower.ends_with(index_extension);
  } else if (lower.ends_with(weights_extension)) {
    fits = kind_ != FileKind::keras_2 || package_.weights[0]->name().ends_with(weights_extension);
  } else if (lower.ends_with(".h5") || lower.ends_with(".hdf5")) {
    fits = kind_ != FileKind::keras_3;
  }
  if (fits) return;
  throw invalid_argument(
      "Keras chooses its loader by the end of a name, and could not load this copy as {}. End the "
      "name with {}{}",
      in_quotes(name), extension(), kind_ == FileKind::keras_2 ? ", and not .weights.h5" : "");
}

void OriginalPackage::add_shards(std::span<const Entry* const> changed,
                                 const Destination& destination, WritePlan& plan) const {
  const std::string stem =
      destination.name.substr(0, destination.name.size() - index_extension.size());
  std::map<std::string, std::string> renamed;
  for (std::size_t i = 0; i < package_.weights.size(); ++i) {
    const std::string name = formatted("{}_{:05}{}", stem, i, weights_extension);
    renamed.emplace(package_.shard_names[i], name);
    plan.files.push_back({name, Stage::data});
    add_patched(plan.files.back().segments, package_.weights[i],
                patches_for(package_.weights[i], changed));
  }
  const Json index = Json::read_file(*package_.index);
  JsonWriter json;
  json.begin_object().key("metadata").begin_object();
  json.key("total_size").literal(index.at("metadata").at("total_size").literal()).end();
  json.key("weight_map").begin_object();
  for (const Json& files : index.at("weight_map").object()) {
    if (files.type() != JsonType::array) {
      json.key(files.key()).string(renamed[files.string()]);
      continue;
    }
    json.key(files.key()).begin_array();
    for (const Json& file : files.array()) json.string(renamed[file.string()]);
    json.end();
  }
  plan.files.push_back({destination.name, Stage::index});
  plan.files.back().segments.add_literal(json.end().end().finish());
}

WritePlan OriginalPackage::copy_with(std::span<const Entry* const> changed,
                                     const Destination& destination) const {
  require_loadable(destination.name);
  WritePlan plan;
  const std::string name = lowercase(destination.name);
  if (package_.is_archive ? !name.ends_with(weights_extension)
                          : name.ends_with(archive_extension)) {
    Segments& out = plan.files.emplace_back(OutputFile{destination.name, Stage::index}).segments;
    zip::Writer archive(out, 1);
    // In reverse order metadata.json comes first, as in Keras' own archives, which are known by
    // that.
    for (const auto& [path, open] : std::views::reverse(package_.others))
      add_patched(archive, out, path, open(), {});
    add_patched(archive, out, "model" + std::string(weights_extension), package_.weights[0],
                patches_for(package_.weights[0], changed));
    archive.finish();
    return plan;
  }
  if (destination.stands_for_directory) {
    for (const auto& [path, open] : package_.others)
      plan.files.emplace_back(OutputFile{path, Stage::data}).segments.add_copy(open());
  } else if (package_.is_archive) {
    plan.left_out = contents();
  }
  if (package_.index) {
    add_shards(changed, destination, plan);
    return plan;
  }
  plan.files.push_back({destination.name, Stage::index});
  add_patched(plan.files.back().segments, package_.weights[0],
              patches_for(package_.weights[0], changed));
  return plan;
}

FormatWriter keras_writer() {
  return rewriter(keras_format, {archive_extension, index_extension, ".h5", ".hdf5"});
}

FormatWriter plain_writer() { return rewriter(plain_format, {".h5", ".hdf5"}); }

}  // namespace tensorgraft::hdf5
