#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace tensorgraft {

static_assert(std::endian::native == std::endian::little, "tensorgraft needs a little-endian host");

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline MutableBytes mutable_bytes_of(std::string& text) {
  return std::as_writable_bytes(std::span(text));
}

/// Reads a little-endian value at any alignment.
template <typename T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

/// The little-endian bytes of `value`.
template <typename T>
std::string encoded(T value) {
  std::string bytes(sizeof value, '\0');
  store(bytes.data(), value);
  return bytes;
}

/// The protobuf varint of `value`.
inline std::string encoded_varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
  return bytes;
}

/// Whether `size` bytes from `offset` lie within `total`, whatever a file claims for them.
inline bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t total) {
  return offset <= total && size <= total - offset;
}

}  // namespace tensorgraft
