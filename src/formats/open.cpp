#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/format.h"

namespace tensorgraft {
namespace {

constexpr std::uint64_t head_bytes = 1024;

struct Located {
  const FormatReader* reader;
  Path path;
};

std::optional<Located> locate(const Candidate& candidate) {
  for (const FormatReader& reader : format_readers()) {
    if (std::optional<Path> path = reader.locate(candidate)) return Located{&reader, *path};
  }
  return std::nullopt;
}

/// For a directory with no layout that a format knows.
Located only_checkpoint_in(const Path& directory) {
  std::map<std::string, Located> found;
  for (const std::string& name : directory.list()) {
    const Path path = directory.child(name);
    if (name.starts_with('.') || !path.is_file()) continue;
    const std::optional<Located> located = locate(Candidate(path));
    if (located && located->reader->has_values) found.emplace(located->path.name(), *located);
  }
  if (found.size() == 1) return found.begin()->second;
  if (found.empty()) throw not_found("the directory holds no checkpoint");
  std::vector<std::string> names;
  for (const auto& [name, located] : found) names.push_back(name);
  std::ranges::sort(names, natural_less);
  throw invalid_argument(
      "the directory holds {} checkpoints and does not say which is meant. Give "
      "the path of one: {}",
      names.size(), some_of(names, 6));
}

Error unrecognised(const Candidate& candidate) {
  if (candidate.type == FileType::missing) {
    Nearest nearest(candidate.path.name());
    for (const std::string& name : candidate.path.parent().list()) nearest.consider(name);
    return not_found("no such file or checkpoint").with_hint(nearest.hint());
  }
  if (candidate.head.empty()) return data_loss("the file is empty. Copy or download it again");
  return data_loss(
      "not a checkpoint that tensorgraft reads, or one that is truncated or damaged: "
      "it has {} and starts with {}",
      counted(candidate.file->size(), "byte"), in_quotes(candidate.head.substr(0, 24)));
}

Checkpoint open_candidate(const Candidate& candidate) {
  std::optional<Located> located = locate(candidate);
  if (!located && candidate.type == FileType::directory) {
    located = only_checkpoint_in(candidate.path);
  }
  if (!located) throw unrecognised(candidate);
  // A pipe can be read only once.
  if (located->path.text() == candidate.path.text()) return located->reader->open(candidate);
  return within_file(located->path.text(),
                     [&] { return located->reader->open(Candidate(located->path)); });
}

std::vector<Path> interrupted_saves(const Path& path) {
  std::vector<Path> found;
  for (const Path& directory : {path.parent(), path, path.child("variables")}) {
    for (Path& staging : Staging::interrupted_in(directory)) found.push_back(std::move(staging));
  }
  return found;
}

}  // namespace

Candidate::Candidate(Path where) : path(std::move(where)), type(path.files().type(path.text())) {
  if (type != FileType::file) return;
  file = path.open();
  head = file->read_string(0, std::min(file->size(), head_bytes));
}

Checkpoint open_file(const Path& path) {
  return within_file(path.text(), [&] { return open_candidate(Candidate(path)); });
}

Checkpoint open(const std::string& path) {
  const Path where(path);
  try {
    return open_file(where);
  } catch (Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
    for (const Path& staging : interrupted_saves(where)) {
      error.with_hint(
          formatted("A write here was cut short while it replaced a checkpoint. Both "
                    "versions are kept in {}; repeat that write to complete the switch",
                    printable(staging.text())));
    }
    throw;
  }
}

bool complete_interrupted_save(const std::string& path) {
  const std::vector<Path> interrupted = interrupted_saves(Path(path));
  bool completed = false;
  for (const Path& staging : interrupted) completed |= Staging::complete(staging);
  return completed;
}

}  // namespace tensorgraft
