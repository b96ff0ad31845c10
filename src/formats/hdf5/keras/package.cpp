#include "formats/hdf5/keras/package.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/json.h"
#include "codec/zip.h"
#include "formats/folder_weights.h"
#include "formats/hdf5/file.h"

namespace tensorgraft::hdf5 {
namespace {

constexpr std::string_view own_weights = "model.weights.h5";
constexpr std::string_view own_index = "model.weights.json";
constexpr std::string_view metadata_name = "metadata.json";
constexpr int deepest_asset = 32;

bool is_model_folder(const Path& folder) {
  return folder.child(metadata_name).is_file() && folder.child("config.json").is_file();
}

/// Keras puts its metadata first. An archive that someone has packed again may start otherwise.
bool is_keras_archive(const Candidate& file) {
  if (!zip::starts_like_zip(file.head)) return false;
  if (zip::first_member_name(file.head) != metadata_name &&
      !file.path.name().ends_with(archive_extension))
    return false;
  Damage damage;
  const zip::Reader archive({file.file, 0, file.file->size()}, damage);
  return std::ranges::count(archive.members(), own_weights, &zip::Member::name) > 0 ||
         !damage.errors().empty();
}

std::vector<std::string> shards_in(const Source& index) {
  const Json json = Json::read_file(index);
  std::set<std::string> names;
  for (const Json& files : json.at("weight_map").object()) {
    // Before Keras 3.10 a group had one file.
    for (const Json& file : files.as_list()) {
      if (!is_plain_file_name(file.string()))
        throw data_loss("its shard {} is not a file beside it", in_quotes(file.string()));
      names.insert(file.string());
    }
  }
  if (names.empty()) throw data_loss("the index names no shard");
  return {names.begin(), names.end()};
}

/// The index of `STEM_00001.weights.h5`, if one beside it names that file.
std::optional<Path> index_of(const Path& shard) {
  const std::string name = shard.name();
  if (!name.ends_with(weights_extension)) return std::nullopt;
  const std::string stem = name.substr(0, name.size() - weights_extension.size());
  if (without_serial(stem) == stem) return std::nullopt;
  const Path index = shard.sibling(without_serial(stem)).plus(index_extension);
  const auto names_it = [&] { return std::ranges::count(shards_in(*index.open()), name) > 0; };
  return index.is_file() && within_file(index.text(), names_it) ? std::optional(index)
                                                                : std::nullopt;
}

void add_files(const Path& folder, const std::string& prefix, int depth, Package& package) {
  for (const std::string& name : folder.list()) {
    const Path path = folder.child(name);
    const bool is_own =
        depth > 0 || name == "assets" || (name.ends_with(".json") && name != own_index);
    if (!is_own || name.starts_with('.')) continue;
    if (path.is_file())
      package.others.emplace(prefix + name, [path = path.absolute()] { return path.open(); });
    if (path.is_directory() && depth < deepest_asset)
      add_files(path, prefix + name + "/", depth + 1, package);
  }
}

}  // namespace

std::optional<Path> Package::locate(const Candidate& candidate) {
  const Path& path = candidate.path;
  if (candidate.type == FileType::directory) {
    for (const std::string_view name : {own_index, own_weights}) {
      if (path.child(name).is_file() && is_model_folder(path) && !model_folder::weights_in(path))
        return path.child(name);
    }
  }
  if (!candidate.file) return std::nullopt;
  const std::string name = lowercase(path.name());
  if (is_keras_archive(candidate) ||
      (name.ends_with(index_extension) && contains(candidate.head, weights_extension)))
    return path;
  // The superblock may follow a user block. That search costs reads, so it needs a likely name.
  const bool looks_further =
      name.ends_with(".h5") || name.ends_with(".hdf5") || name.ends_with(".mat");
  const SourcePtr searched = looks_further ? candidate.file : memory_source("", candidate.head);
  if (!find_superblock(*searched, candidate.head)) return std::nullopt;
  return index_of(path).value_or(path);
}

Package::Package(const Candidate& located, Damage& damage)
    : is_archive(zip::starts_like_zip(located.head)) {
  const Path& path = located.path;
  if (is_archive) {
    const zip::Reader archive({located.file, 0, located.file->size()}, damage);
    for (const zip::Member& member : archive.members()) {
      const SourcePtr file = archive.open(member);
      if (member.name == own_weights) {
        weights = {file};
      } else {
        others.emplace(member.name, [file] { return SourcePtr(file); });
      }
    }
    if (weights.empty()) throw data_loss("the archive has no {}", own_weights);
    return;
  }
  if ((path.name() == own_weights || path.name() == own_index) && is_model_folder(path.parent()))
    add_files(path.parent(), "", 0, *this);
  if (!lowercase(path.name()).ends_with(index_extension)) {
    weights = {located.file};
    return;
  }
  index = located.file;
  shard_names = shards_in(*index);
  for (const std::string& name : shard_names) {
    const Path shard = path.sibling(name);
    if (shard.is_file()) {
      weights.push_back(shard.open());
    } else {
      damage.add(not_found("this shard is missing. Copy or download it").in_file(shard.text()));
    }
  }
}

SourcePtr Package::other(const std::string& name) const {
  const auto found = others.find(name);
  return found != others.end() ? found->second() : nullptr;
}

}  // namespace tensorgraft::hdf5
