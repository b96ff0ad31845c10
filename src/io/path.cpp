#include "io/path.h"

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "base/url.h"
#include "io/remote/remote_files.h"

namespace tensorgraft {
namespace {

std::string_view without_final_slashes(std::string_view text) {
  return text.substr(0, text.find_last_not_of('/') + 1);
}

}  // namespace

Path::Path(std::string text) : Path(std::move(text), local_file_system()) {
  if (!is_url(text_)) return;
  SplitUrl url(text_);
  text_ = url.shown;
  files_ = std::make_shared<RemoteFiles>(std::move(url));
}

Path::Path(std::string text, FileSystem& files)
    : Path(std::move(text), std::shared_ptr<FileSystem>(std::shared_ptr<void>(), &files)) {}

Path::Path(std::string text, std::shared_ptr<FileSystem> files)
    : text_(std::move(text)), files_(std::move(files)) {
  if (text_.empty() || text_.find('\0') != std::string::npos) {
    throw invalid_argument("{} is not a path", in_quotes(without_credentials(text_)));
  }
}

Path Path::with_text(std::string text) const { return {std::move(text), files_}; }

std::string Path::name() const {
  const std::string_view below_root = std::string_view(text_).substr(url_root_length(text_));
  return std::string(last_segment(without_final_slashes(below_root), '/'));
}

Path Path::parent() const {
  if (name() == "." || name() == "..") return child("..");
  const std::string_view parent =
      without_final_slashes(parent_of(without_final_slashes(text_), '/'));
  const std::size_t root = url_root_length(text_);
  if (parent.size() < root) return with_text(text_.substr(0, root));
  if (!parent.empty()) return with_text(std::string(parent));
  return with_text(text_.starts_with('/') ? "/" : ".");
}

Path Path::child(std::string_view name) const {
  if (text_ == "." || name.starts_with('/')) return with_text(std::string(name));
  if (url_root_length(text_) == text_.size()) return plus(name);
  return with_text(formatted("{}/{}", without_final_slashes(text_), name));
}

Path Path::plus(std::string_view suffix) const { return with_text(text_ + std::string(suffix)); }

Path Path::absolute() const {
  return is_remote() ? *this : with_text(std::filesystem::absolute(text_));
}

bool Path::is_same_as(const std::string& other) const {
  if (is_remote() || is_url(other)) return text_ == other;
  std::error_code ignored;
  const auto own = std::filesystem::weakly_canonical(text_, ignored);
  return !own.empty() && own == std::filesystem::weakly_canonical(other, ignored);
}

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

bool is_plain_relative_path(std::string_view path) {
  return std::ranges::all_of(split(path, '/'), is_plain_file_name);
}

}  // namespace tensorgraft
