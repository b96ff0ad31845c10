#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/source.h"

namespace tensorgraft {

/// Reads a range of a source in order, through a buffer. Passing its end throws data_loss.
class Cursor {
 public:
  explicit Cursor(SourceRange range);

  /// Where the next byte lies in the source.
  std::uint64_t position() const { return position_; }
  std::uint64_t remaining() const { return end_ - position_; }
  const SourcePtr& source() const { return source_; }

  /// The next `size` bytes, valid until the next call.
  std::string_view take(std::uint64_t size) {
    if (size > buffer_.size() - used_) refill(size);
    const std::string_view bytes(buffer_.data() + used_, size);
    used_ += size;
    position_ += size;
    return bytes;
  }

  template <typename T>
  T fixed() {
    return load<T>(take(sizeof(T)).data());
  }

  std::uint64_t varint();
  void skip(std::uint64_t size);
  /// Skips the next `size` bytes and tells where they are.
  SourceRange range(std::uint64_t size);

 private:
  void require(std::uint64_t size) const;
  void refill(std::uint64_t size);

  SourcePtr source_;
  std::uint64_t position_;
  std::uint64_t end_;
  std::string buffer_;
  std::size_t used_ = 0;
};

}  // namespace tensorgraft
