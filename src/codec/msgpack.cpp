#include "codec/msgpack.h"

#include <algorithm>
#include <bit>

#include "base/errors.h"

namespace tensorgraft::msgpack {
namespace {

/// A big-endian number of `1 << width_log` bytes.
std::uint64_t read_number(Cursor& cursor, unsigned width_log) {
  std::uint64_t value = 0;
  for (const char byte : cursor.take(1U << width_log))
    value = (value << 8) | static_cast<std::uint8_t>(byte);
  return value;
}

Header read_extension(Cursor& cursor, std::uint64_t size) {
  return {Type::extension, size, cursor.fixed<std::int8_t>()};
}

Header read_unsigned(Cursor& cursor, unsigned width_log) {
  const std::uint64_t value = read_number(cursor, width_log);
  if (value > INT64_MAX) return {.type = Type::real, .real = static_cast<double>(value)};
  return {.type = Type::integer, .integer = static_cast<std::int64_t>(value)};
}

Header read_signed(Cursor& cursor, unsigned width_log) {
  const unsigned unused = 64 - (8U << width_log);
  const auto shifted = static_cast<std::int64_t>(read_number(cursor, width_log) << unused);
  return {.type = Type::integer, .integer = shifted >> unused};
}

}  // namespace

Header read_header(Cursor& cursor) {
  const unsigned code = cursor.fixed<std::uint8_t>();
  if (code < 0x80 || code >= 0xe0)
    return {.type = Type::integer, .integer = static_cast<std::int8_t>(code)};
  if (code < 0x90) return {Type::map, code - 0x80};
  if (code < 0xa0) return {Type::array, code - 0x90};
  if (code < 0xc0) return {Type::string, code - 0xa0};
  if (code == 0xc0) return {Type::nil};
  if (code == 0xc1)
    throw data_loss("damaged: no msgpack value starts so").at_offset(cursor.position() - 1);
  if (code < 0xc4) return {.type = Type::boolean, .integer = code - 0xc2};
  if (code < 0xc7) return {Type::binary, read_number(cursor, code - 0xc4)};
  if (code < 0xca) return read_extension(cursor, read_number(cursor, code - 0xc7));
  if (code == 0xca) {
    const auto bits = static_cast<std::uint32_t>(read_number(cursor, 2));
    return {.type = Type::real, .real = std::bit_cast<float>(bits)};
  }
  if (code == 0xcb)
    return {.type = Type::real, .real = std::bit_cast<double>(read_number(cursor, 3))};
  if (code < 0xd0) return read_unsigned(cursor, code - 0xcc);
  if (code < 0xd4) return read_signed(cursor, code - 0xd0);
  if (code < 0xd9) return read_extension(cursor, 1U << (code - 0xd4));
  if (code < 0xdc) return {Type::string, read_number(cursor, code - 0xd9)};
  if (code < 0xde) return {Type::array, read_number(cursor, code - 0xdb)};
  return {Type::map, read_number(cursor, code - 0xdd)};
}

std::string encoded_integer(std::int64_t value) {
  std::string bytes = encoded(value) += '\xd3';
  std::ranges::reverse(bytes);
  return bytes;
}

}  // namespace tensorgraft::msgpack
