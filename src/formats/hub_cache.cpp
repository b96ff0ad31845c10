#include "formats/hub_cache.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <filesystem>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/text_file.h"
#include "formats/reader.h"

namespace tensorgraft::hub_cache {
namespace {

constexpr std::string_view folder_prefix = "models--";
constexpr std::string_view default_revision = "main";

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

std::optional<std::string> variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

/// Replaces a leading `~`, and `$NAME` or `${NAME}` of each variable that is set.
std::string expanded(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, variable("HOME").value_or("~"));
  for (std::size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const bool has_braces = path[at + 1] == '{';
    const auto start = path.begin() + static_cast<std::ptrdiff_t>(at) + (has_braces ? 2 : 1);
    const auto end = std::find_if_not(start, path.end(), is_word_character);
    const std::optional<std::string> value = variable({start, end});
    if (!value || (has_braces && (end == path.end() || *end != '}'))) {
      ++at;
      continue;
    }
    path.replace(at, (end - start) + (has_braces ? 3 : 1), *value);
    at += value->size();
  }
  return path;
}

/// As in huggingface_hub's constants.py.
Path cache_folder() {
  const std::filesystem::path caches = variable("XDG_CACHE_HOME").value_or("~/.cache");
  const std::filesystem::path home = variable("HF_HOME").value_or(caches / "huggingface");
  const std::string folder = expanded(
      variable("HF_HUB_CACHE").value_or(variable("HUGGINGFACE_HUB_CACHE").value_or(home / "hub")));
  return {folder.empty() ? "." : folder, local_file_system()};
}

/// The Hub's rule for the name of an organisation or of a model.
bool is_hub_name(std::string_view name) {
  constexpr std::size_t longest = 96;
  return !name.empty() && name.size() <= longest && is_word_character(name.front()) &&
         is_word_character(name.back()) && !contains(name, "--") && !contains(name, "..") &&
         std::ranges::all_of(name,
                             [](char c) { return is_word_character(c) || c == '-' || c == '.'; });
}

struct ModelId {
  /// `ORG/NAME`, or `NAME`.
  std::string model;
  /// Empty for the default.
  std::string revision{};
  /// A path within the snapshot. May be empty.
  std::string file{};

  static std::optional<ModelId> parse(const Path& given);

  /// Empty if the model is not cached. A cache that may not be read, as in another user's home, has
  /// no models, so that a missing file stays just that.
  std::optional<Path> folder() const {
    const Path path = cache_folder().child(std::string(folder_prefix) + replaced(model, "/", "--"));
    std::error_code ignored;
    const bool is_cached = std::filesystem::is_directory(path.child("snapshots").text(), ignored);
    return is_cached ? std::optional(path) : std::nullopt;
  }
};

std::optional<ModelId> ModelId::parse(const Path& given) {
  const std::string& text = given.text();
  if (&given.files() != &local_file_system() || text.ends_with('/')) return std::nullopt;
  const std::size_t slash = text.find('/');
  const std::size_t end =
      std::min({text.find('@'), slash == std::string::npos ? slash : text.find('/', slash + 1),
                text.size()});
  ModelId id{text.substr(0, end)};
  if (!std::ranges::all_of(split(id.model, '/'), is_hub_name) || id.model.empty())
    return std::nullopt;
  if (end == text.size()) return id;
  id.file = replaced(text.substr(end + 1), "%2F", "/");
  if (id.file.empty() || !is_plain_relative_path(id.file)) return std::nullopt;
  if (text[end] == '/') return id;
  const std::optional<Path> folder = id.folder();
  // A revision may hold slashes, as refs/pr/1 does.
  do {
    const std::size_t length = id.file.find('/');
    id.revision = child_of(id.revision, id.file.substr(0, length), '/');
    id.file.erase(0, length == std::string::npos ? length : length + 1);
  } while (!id.file.empty() && folder && folder->child("refs").child(id.revision).is_directory());
  return id;
}

/// Also a broken link and a TensorFlow prefix are paths.
bool is_taken(const Path& path) {
  std::error_code ignored;
  return path.exists() || std::filesystem::is_symlink(path.text(), ignored) ||
         is_checkpoint_prefix(path);
}

/// Empty if there is a local path of that name, or of the model's.
std::optional<ModelId> id_in(const Path& given) {
  std::optional<ModelId> id = ModelId::parse(given);
  return id && !is_taken(given) && (id->file.empty() || !is_taken(given.with_text(id->model)))
             ? id
             : std::nullopt;
}

bool is_model_folder(const Path& folder) {
  return folder.child("snapshots").is_directory() &&
         (folder.name().starts_with(folder_prefix) || folder.child("refs").is_directory() ||
          folder.child("blobs").is_directory());
}

std::vector<std::string> commits_in(const Path& folder) {
  std::vector<std::string> commits = folder.child("snapshots").list();
  std::erase_if(commits, [](const std::string& name) { return name.starts_with('.'); });
  return commits;
}

/// `revision` is a branch, a tag or a commit.
std::optional<Path> snapshot_of(const Path& folder, std::string_view revision) {
  const Path ref = folder.child("refs").child(revision);
  const std::string commit(ref.is_file() ? trimmed(read_text(*ref.open())) : revision);
  if (std::ranges::count(commits_in(folder), commit) == 0) return std::nullopt;
  return folder.child("snapshots").child(commit);
}

/// The branches and tags that have a snapshot, and the commits of the other snapshots.
std::vector<std::string> revisions_in(const Path& folder) {
  std::vector<std::string> revisions;
  std::vector<std::string> commits = commits_in(folder);
  for (const std::string& ref : folder.child("refs").list()) {
    if (const std::optional<Path> snapshot = snapshot_of(folder, ref)) {
      revisions.push_back(ref);
      std::erase(commits, snapshot->name());
    }
  }
  revisions.insert(revisions.end(), commits.begin(), commits.end());
  return revisions;
}

bool has_file_extension(std::string_view name) {
  constexpr auto extensions = std::to_array<std::string_view>(
      {"pt",  "pt2",  "pth",  "bin",   "safetensors", "gguf", "onnx",  "npz",
       "npy", "h5",   "hdf5", "keras", "pb",          "meta", "index", "msgpack",
       "pkl", "json", "txt",  "zip",   "tar",         "gz",   "tgz"});
  return contains(name, ".ckpt") ||
         (contains(name, ".") && is_among(last_segment(name, '.'), extensions));
}

/// Most paths that are missing were never meant as ids.
bool looks_like_a_file(const Path& given, const ModelId& id) {
  if (!id.revision.empty()) return false;
  if (!id.file.empty() || has_file_extension(given.name())) return true;
  if (contains(id.model, "/")) return given.parent().exists();
  Nearest nearest(id.model);
  for (const std::string& name : given.parent().list()) nearest.consider(name);
  return !nearest.names().empty();
}

/// "The Hugging Face cache has 'a/b'. ", for a mistyped id or one without its organisation.
std::string hint_for_model(const std::string& model) {
  Nearest nearest(lowercase(model), 1);
  std::vector<std::string> cached;
  std::error_code ignored;
  for (const auto& item : std::filesystem::directory_iterator(cache_folder().text(), ignored)) {
    const std::string name = item.path().filename();
    if (!name.starts_with(folder_prefix)) continue;
    const std::string other = replaced(name.substr(folder_prefix.size()), "--", "/");
    if (!contains(model, "/") && last_segment(other, '/') != model) continue;
    nearest.consider(lowercase(cached.emplace_back(other)));
  }
  const std::vector<std::string> names = nearest.names();
  if (names.empty()) return "";
  return formatted("The Hugging Face cache has {}. ",
                   in_quotes(*std::ranges::find(cached, names[0], lowercase)));
}

}  // namespace

std::optional<Subfolder> find(const Path& given) {
  const std::optional<ModelId> id = id_in(given);
  const std::optional<Path> folder = id ? id->folder() : std::nullopt;
  if (!id || !folder) return std::nullopt;
  const std::vector<std::string> revisions = revisions_in(*folder);
  if (revisions.empty()) return std::nullopt;
  const std::string_view revision = id->revision.empty() ? default_revision : id->revision;
  const std::optional<Path> snapshot = snapshot_of(*folder, revision);
  if (!snapshot) {
    throw not_found("the Hugging Face cache lacks its revision {}, and has {}. Name one, as in {}",
                    in_quotes(revision), some_of(revisions, 6),
                    shell_word(id->model + "@" + revisions[0]))
        .in_file(given.text());
  }
  const Path path = id->file.empty() ? *snapshot : snapshot->child(id->file);
  if (!path.exists() && !is_checkpoint_prefix(path)) {
    throw not_found("the cached snapshot {} has no such file", printable(snapshot->text()))
        .in_file(given.text());
  }
  return Subfolder{path,
                   formatted("which is {} in the Hugging Face cache", printable(given.text()))};
}

Path resolved(const Path& given) {
  const std::optional<Subfolder> cached = find(given);
  return cached ? cached->path : given;
}

std::optional<Subfolder> snapshot_in(const Path& folder) {
  if (!is_model_folder(folder)) return std::nullopt;
  if (const std::optional<Path> main = snapshot_of(folder, default_revision))
    return Subfolder{*main, "which refs/main names"};
  const std::vector<std::string> commits = commits_in(folder);
  if (commits.empty()) return std::nullopt;
  if (commits.size() == 1 && !folder.child("refs").child(default_revision).exists())
    return Subfolder{folder.child("snapshots").child(commits[0]), "the only snapshot"};
  std::vector<std::string> paths;
  for (const std::string& commit : commits) paths.push_back("snapshots/" + commit);
  throw invalid_argument("no refs/main names one of its snapshots. Give the path of one: {}",
                         some_of(paths, 6));
}

std::string hint_for_missing(const Path& given) {
  if (std::string_view bare = given.text(); cut_suffix(bare, "/")) {
    const std::optional<ModelId> id = id_in(given.with_text(std::string(bare)));
    return id && id->folder() ? "For the model in the Hugging Face cache, leave out the last /"
                              : "";
  }
  const std::optional<ModelId> id = id_in(given);
  if (!id) return "";
  const std::string advice = formatted(
      "write {}, which needs: pip install 'tensorgraft[remote]' huggingface_hub",
      shell_word((contains(id->model, "/") ? "hf://" : "hf://ORGANISATION/") + given.text()));
  if (id->folder()) return "To read what the cache lacks from the Hub, " + advice;
  if (looks_like_a_file(given, *id)) return "";
  return formatted("{}For a Hugging Face model that is not cached in {}, {}",
                   hint_for_model(id->model), printable(cache_folder().text()), advice);
}

void require_outside(const Path& output) {
  if (output.is_remote()) return;
  // A link to a cached file is replaced, and not written through, so only its folder counts.
  const Path directory = (output.is_directory() ? output : output.parent()).absolute();
  std::error_code ignored;
  for (auto folder = std::filesystem::weakly_canonical(directory.text(), ignored);
       folder.has_relative_path(); folder = folder.parent_path()) {
    const Path path = output.with_text(folder);
    if (!path.name().starts_with(folder_prefix) || !is_model_folder(path)) continue;
    throw invalid_argument(
        "it lies in the Hugging Face cache, where other programs would take it for the Hub's "
        "model. Write to another place")
        .in_file(output.text());
  }
}

}  // namespace tensorgraft::hub_cache
