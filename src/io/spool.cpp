#include "io/spool.h"

#include <algorithm>

namespace tensorgraft {

Spool::Spool(std::size_t memory_bytes)
    : memory_bytes_(memory_bytes),
      // NOLINTNEXTLINE(modernize-avoid-c-arrays): pages that are never written take no memory.
      memory_(std::make_unique_for_overwrite<std::byte[]>(memory_bytes)) {}

std::size_t Spool::in_memory(std::uint64_t offset, std::size_t size) const {
  return offset < memory_bytes_ ? std::min<std::size_t>(size, memory_bytes_ - offset) : 0;
}

void Spool::write(std::uint64_t offset, Bytes bytes) {
  const std::size_t first = in_memory(offset, bytes.size());
  if (first > 0) std::memcpy(&memory_[offset], bytes.data(), first);
  file_.write(offset + first, bytes.subspan(first));
}

Spool::Range Spool::append(Bytes bytes) {
  const Range range = reserve(bytes.size());
  write(range.offset, bytes);
  return range;
}

void Spool::read(std::uint64_t offset, MutableBytes out) const {
  const std::size_t first = in_memory(offset, out.size());
  if (first > 0) std::memcpy(out.data(), &memory_[offset], first);
  file_.read(offset + first, out.subspan(first));
}

std::string Spool::read(Range range) const {
  std::string bytes(range.size, '\0');
  read(range.offset, mutable_bytes_of(bytes));
  return bytes;
}

}  // namespace tensorgraft
