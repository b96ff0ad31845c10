#include "io/path.h"

#include <filesystem>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

std::string_view without_final_slashes(std::string_view text) {
  return text.substr(0, text.find_last_not_of('/') + 1);
}

}  // namespace

Path::Path(std::string text, FileSystem& files) : text_(std::move(text)), files_(&files) {
  if (text_.empty() || text_.find('\0') != std::string::npos) {
    throw invalid_argument("{} is not a path", in_quotes(text_));
  }
}

std::string Path::name() const {
  return std::string(last_segment(without_final_slashes(text_), '/'));
}

Path Path::parent() const {
  if (name() == "." || name() == "..") return child("..");
  const std::string_view parent =
      without_final_slashes(parent_of(without_final_slashes(text_), '/'));
  if (!parent.empty()) return Path(std::string(parent), *files_);
  return Path(text_.starts_with('/') ? "/" : ".", *files_);
}

Path Path::child(std::string_view name) const {
  if (text_ == "." || name.starts_with('/')) return Path(std::string(name), *files_);
  return Path(formatted("{}/{}", without_final_slashes(text_), name), *files_);
}

Path Path::plus(std::string_view suffix) const {
  return Path(text_ + std::string(suffix), *files_);
}

Path Path::absolute() const { return Path(std::filesystem::absolute(text_), *files_); }

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace tensorgraft
