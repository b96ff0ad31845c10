#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/file_system.h"

namespace tensorgraft {

/// A place in a file system, spelled as the user spelled it, but for the credentials of a URL.
class Path {
 public:
  /// A URL gets a RemoteFiles of its own, which the paths that derive from it share.
  explicit Path(std::string text);
  /// `files` must outlive the path.
  Path(std::string text, FileSystem& files);
  /// The path and those that derive from it keep `files` alive.
  Path(std::string text, std::shared_ptr<FileSystem> files);

  const std::string& text() const { return text_; }
  FileSystem& files() const { return *files_; }
  bool is_remote() const { return files_->is_remote(); }

  /// The last component.
  std::string name() const;
  Path parent() const;
  /// An absolute `name` replaces the path.
  Path child(std::string_view name) const;
  Path sibling(std::string_view name) const { return parent().child(name); }
  Path plus(std::string_view suffix) const;
  /// Another place in the same file system.
  Path with_text(std::string text) const;

  /// For a file that is opened later, when the working directory may be another.
  Path absolute() const;

  /// Whether `other` leads to this file, or to this TensorFlow prefix, by whatever spelling.
  bool is_same_as(const std::string& other) const;

  bool exists() const { return files_->type(text_) != FileType::missing; }
  bool is_file() const { return files_->type(text_) == FileType::file; }
  bool is_directory() const { return files_->type(text_) == FileType::directory; }
  /// Whether an output at this path goes into a directory: it is one, or it ends in a slash.
  bool means_directory() const { return text_.ends_with('/') || is_directory(); }
  std::vector<std::string> list() const { return files_->list(text_); }
  SourcePtr open() const { return files_->open(text_); }

 private:
  std::string text_;
  std::shared_ptr<FileSystem> files_;
};

/// Whether a name from a file can only mean an entry of the directory that it is joined to.
bool is_plain_file_name(std::string_view name);
/// Whether each component is such a name, so that the path stays below that directory.
bool is_plain_relative_path(std::string_view path);

}  // namespace tensorgraft
