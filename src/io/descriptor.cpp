#include "io/descriptor.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/errors.h"

namespace tensorgraft {

Error system_error(std::string_view action, const std::string& path) {
  const int code = errno;
  const ErrorMaker make = code == ENOENT ? not_found : io_error;
  return make("cannot {}: {}", action, std::generic_category().message(code)).in_file(path);
}

const char* temporary_directory() {
  if (const char* directory = std::getenv("TMPDIR")) return directory;
  // /tmp is often memory, which is what a spill is there to save.
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

Descriptor::Descriptor(const std::string& path, int flags, std::string name)
    : name_(std::move(name)), number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (number_ < 0) throw system_error((flags & O_CREAT) != 0 ? "create it" : "open it", name_);
}

Descriptor::Descriptor() {
  const char* directory = temporary_directory();
  name_ = formatted("{}/tensorgraft-XXXXXX", directory);
  number_ = ::mkostemp(name_.data(), O_CLOEXEC);
  if (number_ < 0) {
    throw system_error("create a temporary file", directory)
        .with_hint("Set TMPDIR to another place");
  }
  ::unlink(name_.c_str());
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

void Descriptor::read(std::uint64_t offset, MutableBytes out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(number_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw system_error("read it", name_).at_offset(offset);
    if (count == 0) {
      throw data_loss("the file shrank while it was being read").in_file(name_).at_offset(offset);
    }
    offset += count;
    out = out.subspan(count);
  }
}

void Descriptor::write(std::uint64_t offset, Bytes bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(number_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw system_error("write it", name_);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void Descriptor::sync() const {
  // Some network and FUSE file systems have nothing to flush, and say so.
  if (::fsync(number_) != 0 && errno != EINVAL && errno != ENOTSUP) {
    throw system_error("flush it to the disk", name_);
  }
}

void Descriptor::close() {
  if (::close(std::exchange(number_, -1)) != 0 && errno != EINTR) {
    throw system_error("write it", name_);
  }
}

}  // namespace tensorgraft
