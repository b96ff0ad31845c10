#include "output/document.h"

#include "base/errors.h"
#include "formats/hub_cache.h"
#include "io/output.h"

namespace tensorgraft {

void require_force(const Path& directory, const std::vector<std::string>& old_files, bool force) {
  if (old_files.empty() || force) return;
  throw already_exists("the output exists already. Add --force to replace it")
      .in_file(directory.child(old_files.front()).text());
}

void write_document(const Path& path, bool force, bool sync,
                    const std::function<std::string()>& make) {
  if (path.means_directory()) {
    throw invalid_argument("this is a directory; give the name of a file").in_file(path.text());
  }
  hub_cache::require_outside(path);
  const std::unique_ptr<Output> output = Output::begin(path.parent(), path.name(), {sync});
  std::vector<std::string> old_files;
  if (path.exists()) old_files.push_back(path.name());
  require_force(path.parent(), old_files, force);
  output->guard(old_files);
  output->write(path.name(), make(), Stage::index, sync);
  output->commit(old_files);
}

}  // namespace tensorgraft
