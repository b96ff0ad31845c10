#include "formats/orbax/key_value.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft::orbax {

KeyValueStore files_in(const Path& folder) {
  return [folder](const std::string& key) -> std::optional<SourceRange> {
    const Path path = file_within(folder, key);
    if (!path.is_file()) return std::nullopt;
    const SourcePtr file = path.open();
    return SourceRange{file, 0, file->size()};
  };
}

Path file_within(const Path& folder, std::string_view path) {
  if (!is_plain_relative_path(path))
    throw data_loss("it names the file {}, which is not within its folder", in_quotes(path));
  return folder.child(path);
}

Error missing_file(const Path& file) {
  return not_found("this file of the checkpoint is missing. Copy or download it")
      .in_file(file.text());
}

}  // namespace tensorgraft::orbax
