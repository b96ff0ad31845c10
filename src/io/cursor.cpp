#include "io/cursor.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

constexpr std::uint64_t buffer_bytes = 32 << 10;

}  // namespace

Cursor::Cursor(SourceRange range)
    : source_(std::move(range.source)), position_(range.offset), end_(range.offset + range.size) {
  source_->require(range.offset, range.size);
}

std::uint64_t Cursor::varint() {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const std::uint64_t byte = fixed<std::uint8_t>();
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  throw data_loss("damaged: a number never ends").in_file(source_->name()).at_offset(position_);
}

void Cursor::skip(std::uint64_t size) {
  require(size);
  used_ += std::min<std::uint64_t>(size, buffer_.size() - used_);
  position_ += size;
}

SourceRange Cursor::range(std::uint64_t size) {
  skip(size);
  return {source_, position_ - size, size};
}

void Cursor::require(std::uint64_t size) const {
  if (size <= remaining()) return;
  throw data_loss("truncated or damaged: {} should follow, but only {} do", counted(size, "byte"),
                  remaining())
      .in_file(source_->name())
      .at_offset(position_);
}

void Cursor::refill(std::uint64_t size) {
  require(size);
  buffer_ = source_->read_string(position_, std::min(std::max(size, buffer_bytes), remaining()));
  used_ = 0;
}

}  // namespace tensorgraft
