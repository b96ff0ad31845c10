#include "io/opened_files.h"

#include "base/format.h"
#include "base/names.h"
#include "kernels/sha256.h"

namespace tensorgraft {
namespace {

thread_local OpenedFiles* innermost = nullptr;

}  // namespace

OpenedFiles::OpenedFiles() : outer_(std::exchange(innermost, this)) {}

OpenedFiles::~OpenedFiles() { innermost = outer_; }

void OpenedFiles::note(const Source& file) {
  if (innermost == nullptr) return;
  innermost->files_.insert(
      formatted("{}/{}/{}/", last_segment(file.name(), '/'), file.size(), file.version()));
  innermost->watch_.add(file);
}

void OpenedFiles::pass_on() const {
  if (outer_ != nullptr) outer_->files_.insert(files_.begin(), files_.end());
}

std::string OpenedFiles::digest() const {
  Sha256 hash;
  for (const std::string& file : files_) hash.add(bytes_of(file));
  return hash.hex();
}

}  // namespace tensorgraft
