#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace tensorgraft {

enum class CrcKind : std::uint8_t {
  crc32c,  ///< Castagnoli's, in TensorFlow.
  crc32,   ///< In zip archives.
};

/// The CRC of `bytes`, continuing from `crc`, the CRC of the bytes before them.
std::uint32_t crc_of(CrcKind kind, Bytes bytes, std::uint32_t crc = 0);

/// What a piece with checksum `crc` contributes to the checksum of a whole in which `bytes_after`
/// follow it. The whole's checksum is the XOR of its pieces' shares, so they may come in any order.
std::uint32_t crc_share(CrcKind kind, std::uint32_t crc, std::uint64_t bytes_after);

/// The table-driven reference implementation, which the faster ones are tested against.
std::uint32_t crc_reference(CrcKind kind, Bytes bytes, std::uint32_t crc = 0);

}  // namespace tensorgraft
