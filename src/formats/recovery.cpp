// Finding a save that was cut short within its commit, and undoing or completing it.

#include "base/names.h"
#include "formats/damaged.h"
#include "io/output.h"
#include "io/staging.h"
#include "tensorgraft/files.h"

namespace tensorgraft {
namespace {

/// Whether one of interrupted_saves() belongs to another output in the same directory.
bool is_of_neighbour(const Path& staging, const Path& path) {
  if (staging.parent().text() != path.parent().text()) return false;
  const std::string hidden = "." + path.name() + ".";
  return !hidden.starts_with(std::string(parent_of(staging.name(), '.')) + ".") &&
         !path.name().ends_with(".index.json");
}

}  // namespace

std::vector<Path> interrupted_saves(const Path& path) {
  std::vector<Path> found;
  for (const Path& directory : {path.parent(), path, path.child("variables")}) {
    for (Path& staging : Staging::interrupted_in(directory)) found.push_back(std::move(staging));
  }
  return found;
}

bool undo_interrupted_save(const std::string& path) {
  bool undone = false;
  for (const Path& staging : interrupted_saves(Path(path))) {
    undone |= Staging::complete(staging, Recovery::undo);
  }
  return undone;
}

bool complete_interrupted_save(const std::string& path) {
  const Path where(path);
  const std::vector<Path> interrupted = interrupted_saves(where);
  bool completed = false;
  for (const Path& staging : interrupted) {
    // In a store, the journal of a neighbour may be that of a writer at work.
    if (!staging.is_remote() || !is_of_neighbour(staging, where))
      completed |= Output::complete(staging);
  }
  return completed;
}

}  // namespace tensorgraft
