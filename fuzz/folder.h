#pragma once

#include <string>
#include <string_view>

namespace tensorgraft::fuzz {

/// The files that one input stands for, in a scratch directory in memory.
///
/// An input is a name and its content, any number of times, all parted by `@@@@`. A checksum or a
/// length would reject most mutations before any parser saw them, so those of a container are made
/// here:
///
///     FILE.index:KEY, FILE.v1:KEY    a record of the sorted table FILE
///     FILE.pt:NAME, FILE.npz:NAME    a member of the zip archive FILE; also for .pth
///     FILE.safetensors:PART          the header of FILE, and then its data
///
/// The nodes of an OCDBT database get their checksums too, in whichever file they lie.
class Folder {
 public:
  explicit Folder(std::string_view input = {});
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  std::string path_of(std::string_view name) const;
  /// The path of the input's first name. With none, the input is one file, and this is its path.
  const std::string& first() const { return first_; }
  /// Returns the path.
  std::string write(std::string_view name, std::string_view content) const;

 private:
  std::string directory_;
  std::string first_;
};

}  // namespace tensorgraft::fuzz
