#include "formats/tensorflow/paths.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/sstable.h"
#include "formats/shards.h"
#include "formats/tensorflow/state_file.h"
#include "formats/tensorflow/tensorflow.h"

namespace tensorgraft::tensorflow {
namespace {

std::optional<std::string> without_suffix(std::string_view name, std::string_view suffix) {
  if (name.size() <= suffix.size() || !name.ends_with(suffix)) return std::nullopt;
  return std::string(name.substr(0, name.size() - suffix.size()));
}

std::optional<std::string> prefix_of_data_file(std::string_view name) {
  const std::optional<ShardName> shard = ShardName::parse(name);
  return shard ? without_suffix(shard->stem, data_suffix) : std::nullopt;
}

std::vector<ShardName> shards_beside(const Path& prefix, std::string_view suffix) {
  const std::string stem = prefix.name() += suffix;
  std::vector<ShardName> shards;
  for (const std::string& name : prefix.parent().list()) {
    const std::optional<ShardName> shard = ShardName::parse(name);
    if (shard && shard->stem == stem) shards.push_back(*shard);
  }
  return shards;
}

/// The first byte of a table's first value: 0x08 in a V2 index, 0x0a in a V1 file. Seen even when
/// the file is truncated, unless its first block is compressed.
char first_value_byte(std::string_view head) {
  if (!head.starts_with(std::string_view("\0\0", 2))) return 0;
  std::size_t at = 2;
  while (at < head.size() && (head[at] & 0x80) != 0) ++at;
  return at + 1 < head.size() && at < 8 ? head[at + 1] : '\0';
}

bool is_table(const Candidate& candidate) {
  if (!candidate.file) return false;
  // The end of a compressed file costs a whole pass. A table starts with 0 unless Snappy packed it.
  const bool may_have_footer = !candidate.file->is_compressed() ||
                               candidate.head.starts_with('\0') ||
                               candidate.path.name().ends_with(index_suffix);
  return (may_have_footer && sstable::has_footer(*candidate.file)) ||
         (first_value_byte(candidate.head) == 0x0a && candidate.head[2] != 0);
}

/// V1's state file and its reader name shards as `PREFIX-?????-of-00003`.
Path without_shard_pattern(const Path& path) {
  const std::string name = path.name();
  for (const std::string_view pattern : {R"(-?????-of-)", "-*-of-"}) {
    const std::size_t at = name.rfind(pattern);
    if (at != std::string::npos && at > 0) return path.sibling(name.substr(0, at));
  }
  return path;
}

/// The names of all files that may hold tensors for a prefix, V1 or V2, index first.
std::vector<std::string> files_of(const Path& prefix) {
  std::vector<std::string> names;
  if (prefix.plus(index_suffix).is_file()) names.push_back(prefix.name() += index_suffix);
  if (prefix.is_file() && is_table(Candidate(prefix))) names.push_back(prefix.name());
  for (const std::string_view suffix : {data_suffix, std::string_view()}) {
    for (const ShardName& shard : shards_beside(prefix, suffix)) names.push_back(shard.text());
  }
  return names;
}

bool has_files(const Path& prefix) {
  return prefix.plus(index_suffix).is_file() || !files_of(prefix).empty();
}

bool leads_outside(std::string_view path) {
  return path.starts_with('/') || std::ranges::count(split(path, '/'), "..") > 0;
}

/// Where below its own directory a state file's path may mean, best first.
std::vector<std::string> places_inside(const std::string& stated) {
  std::string portable = stated;
  std::ranges::replace(portable, '\\', '/');
  // A file behind `..` was not copied along, and one of the same name here is another checkpoint.
  if (!portable.starts_with('/') && leads_outside(portable)) return {};
  std::vector<std::string> places;
  if (!leads_outside(stated)) places.push_back(stated);
  // Any leading part may be where the directory once was.
  for (std::string_view rest = portable; !rest.empty();) {
    if (!leads_outside(rest)) places.emplace_back(rest);
    rest.remove_prefix(std::min(rest.find('/'), rest.size() - 1) + 1);
  }
  return places;
}

Path follow_state_file(const Path& state_file) {
  const std::string found = latest_in_state_file(state_file, Reach::inside).second;
  return without_shard_pattern(state_file.sibling(found));
}

std::optional<Path> locate_in_directory(const Path& directory) {
  if (is_saved_model(directory)) return directory.child(saved_model_variables);
  if (const Path state = directory.child(state_file_name); state.is_file()) {
    if (!is_table(Candidate(state))) return follow_state_file(state);
  }
  return std::nullopt;
}

std::optional<Path> locate_from_file(const Candidate& file) {
  const std::string name = file.path.name();
  if (const auto prefix = prefix_of_data_file(name)) return file.path.sibling(*prefix);
  if (const auto prefix = without_suffix(name, index_suffix)) {
    Path path = file.path.sibling(*prefix);
    if (is_table(file) || !shards_beside(path, data_suffix).empty()) return path;
  }
  if (is_table(file)) {
    const std::optional<ShardName> shard = ShardName::parse(name);
    return shard ? file.path.sibling(shard->stem) : file.path;
  }
  if (name.starts_with("saved_model.pb")) return locate_in_directory(file.path.parent());
  if (StateFile::recognise(file.head)) return follow_state_file(file.path);
  return std::nullopt;
}

}  // namespace

bool is_bundle(const Path& prefix) {
  const Path index = prefix.plus(index_suffix);
  return index.is_file() &&
         (!shards_beside(prefix, data_suffix).empty() || is_table(Candidate(index)));
}

std::optional<Path> locate_prefix(const Candidate& candidate) {
  const Path& path = candidate.path;
  // A file or a folder of this very name wins over a PATH.index that is another program's.
  if (candidate.type == FileType::missing ? path.plus(index_suffix).is_file() : is_bundle(path))
    return path;
  if (candidate.type == FileType::directory) return locate_in_directory(path);
  if (candidate.type == FileType::file) return locate_from_file(candidate);
  const Path prefix = without_shard_pattern(path);
  return has_files(prefix) ? std::optional(prefix) : std::nullopt;
}

std::pair<std::string, std::string> latest_in_state_file(const Path& state_file, Reach reach) {
  return within_file(state_file.text(), [&] {
    const std::string stated = StateFile::read(*state_file.open()).latest;
    std::vector<std::string> choices = places_inside(stated);
    if (reach == Reach::anywhere) choices.push_back(stated);
    for (const std::string& choice : choices) {
      if (has_files(without_shard_pattern(state_file.sibling(choice))))
        return std::pair(stated, choice);
    }
    std::vector<std::string> present;
    for (const std::string& name : state_file.parent().list()) {
      if (auto prefix = without_suffix(name, index_suffix)) present.push_back(*prefix);
    }
    std::ranges::sort(present, natural_less);
    Error error =
        not_found("it names the checkpoint {}, whose files are missing", in_quotes(stated));
    if (reach == Reach::inside && leads_outside(stated)) {
      error = not_found(
          "it names a checkpoint that is not in this directory, and a file may not lead outside. "
          "If you mean that one, give its path: {}",
          shell_word(state_file.sibling(stated).text()));
    }
    throw Error(error).with_hint(
        present.empty() ? "" : "Give the path of one that is here: " + some_of(present, 6));
  });
}

std::vector<Path> v1_files_of(const Path& prefix) {
  if (prefix.plus(index_suffix).is_file()) return {};
  if (prefix.is_file()) return {prefix};
  const std::vector<ShardName> shards = shards_beside(prefix, "");
  std::vector<Path> files;
  for (std::uint64_t number = 0; !shards.empty() && number < shards[0].count; ++number) {
    const Path file = prefix.sibling(ShardName{shards[0].stem, number, shards[0].count}.text());
    if (!file.is_file()) {
      throw not_found("this shard of the checkpoint is missing. Copy or download it")
          .in_file(file.text());
    }
    files.push_back(file);
  }
  if (files.size() != shards.size()) {
    throw invalid_argument(
        "shards of more than one save have this prefix. Move the older ones away");
  }
  return files;
}

std::vector<std::string> own_files_of(const Path& prefix) {
  std::vector<std::string> names = files_of(prefix);
  std::erase_if(names, [&](const std::string& name) {
    const std::optional<ShardName> shard = ShardName::parse(name);
    return shard && shard->stem == prefix.name() && !is_table(Candidate(prefix.sibling(name)));
  });
  return names;
}

bool is_saved_model(const Path& directory) {
  return directory.child("saved_model.pb").is_file() ||
         directory.child("saved_model.pbtxt").is_file();
}

bool is_saved_model_prefix(const Path& prefix) {
  return prefix.name() == "variables" && is_saved_model(prefix.parent().parent());
}

Path output_prefix(const Path& path, const std::string& name_in_directory) {
  if (path.means_directory() && !is_bundle(path)) {
    return path.child(is_saved_model(path) ? saved_model_variables
                                           : std::string_view(name_in_directory));
  }
  if (const auto prefix = without_suffix(path.name(), index_suffix)) return path.sibling(*prefix);
  if (const auto prefix = prefix_of_data_file(path.name())) return path.sibling(*prefix);
  return without_shard_pattern(path);
}

}  // namespace tensorgraft::tensorflow
