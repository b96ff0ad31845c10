#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "tensorgraft/error.h"

namespace tensorgraft {

/// The Error for the current errno, as in "cannot `action`: No space left on device".
Error system_error(std::string_view action, const std::string& path);

/// TMPDIR, or a usual place.
const char* temporary_directory();

/// An open local file.
class Descriptor {
 public:
  /// `flags` are open(2)'s. Errors call the file `name`.
  Descriptor(const std::string& path, int flags, std::string name);
  /// A nameless file in TMPDIR, gone once closed.
  Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }
  const std::string& name() const { return name_; }

  void read(std::uint64_t offset, MutableBytes out) const;
  void write(std::uint64_t offset, Bytes bytes) const;
  void sync() const;
  void close();

 private:
  std::string name_;
  int number_;
};

}  // namespace tensorgraft
