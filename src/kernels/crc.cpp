#include "kernels/crc.h"

#include <libdeflate.h>

#include <array>

#ifdef __x86_64__
#include <nmmintrin.h>
#endif

namespace tensorgraft {
namespace {

/// Arithmetic modulo a CRC's polynomial, with bits reflected: the top bit is x^0.
class Polynomial {
 public:
  explicit constexpr Polynomial(std::uint32_t bits) : bits_(bits) {
    std::uint32_t power = 1U << (31 - 8);
    for (std::uint32_t& entry : byte_powers_) {
      entry = power;
      power = multiply(power, power);
    }
  }

  /// `value` times x^(8 * bytes), which is what appending that many zero bytes does to it.
  constexpr std::uint32_t shift(std::uint32_t value, std::uint64_t bytes) const {
    for (; bytes != 0; bytes &= bytes - 1) {
      value = multiply(value, byte_powers_[std::countr_zero(bytes)]);
    }
    return value;
  }

  /// shift() by a fixed count, as a look-up for each byte of the value.
  constexpr auto shift_tables(std::uint64_t bytes) const {
    std::array<std::array<std::uint32_t, 256>, 4> tables{};
    for (std::uint32_t i = 0; i < 1024; ++i) {
      tables[i / 256][i % 256] = shift(i % 256 << (i / 256 * 8), bytes);
    }
    return tables;
  }

 private:
  constexpr std::uint32_t multiply(std::uint32_t a, std::uint32_t b) const {
    std::uint32_t product = 0;
    for (; a != 0; a <<= 1) {
      product ^= b & (0 - (a >> 31));
      b = (b >> 1) ^ (bits_ & (0 - (b & 1)));
    }
    return product;
  }

  std::uint32_t bits_;
  std::array<std::uint32_t, 64> byte_powers_{};
};

constexpr Polynomial castagnoli(0x82f63b78);
constexpr Polynomial ieee(0xedb88320);

#ifdef __x86_64__

constexpr std::size_t lane_bytes = 1024;

std::uint64_t past_one_lane(std::uint64_t state) {
  static constexpr auto tables = castagnoli.shift_tables(lane_bytes);
  return tables[0][state & 0xff] ^ tables[1][state >> 8 & 0xff] ^ tables[2][state >> 16 & 0xff] ^
         tables[3][state >> 24];
}

/// The instruction takes three cycles but can start on every one, so three lanes run at once.
[[gnu::target("sse4.2")]] std::uint32_t crc32c_hardware(Bytes bytes, std::uint32_t crc) {
  std::uint64_t state = ~crc;
  for (; bytes.size() >= 3 * lane_bytes; bytes = bytes.subspan(3 * lane_bytes)) {
    std::uint64_t second = 0;
    std::uint64_t third = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < lane_bytes; i += 8) {
      state = _mm_crc32_u64(state, load<std::uint64_t>(&bytes[i]));
      second = _mm_crc32_u64(second, load<std::uint64_t>(&bytes[i + lane_bytes]));
      third = _mm_crc32_u64(third, load<std::uint64_t>(&bytes[i + (2 * lane_bytes)]));
    }
    state = past_one_lane(past_one_lane(state) ^ second) ^ third;
  }
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    state = _mm_crc32_u64(state, load<std::uint64_t>(bytes.data()));
  }
  auto tail = static_cast<std::uint32_t>(state);
  for (const std::byte byte : bytes) tail = _mm_crc32_u8(tail, static_cast<std::uint8_t>(byte));
  return ~tail;
}

#endif

std::uint32_t crc32c(Bytes bytes, std::uint32_t crc) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) return crc32c_hardware(bytes, crc);
#endif
  return crc32c_reference(bytes, crc);
}

}  // namespace

std::uint32_t crc32c_reference(Bytes bytes, std::uint32_t crc) {
  static constexpr auto table = castagnoli.shift_tables(1)[0];
  crc = ~crc;
  for (const std::byte byte : bytes) {
    crc = (crc >> 8) ^ table[(crc ^ static_cast<std::uint8_t>(byte)) & 0xff];
  }
  return ~crc;
}

std::uint32_t crc_of(CrcKind kind, Bytes bytes, std::uint32_t crc) {
  if (bytes.empty()) return crc;
  return kind == CrcKind::crc32c ? crc32c(bytes, crc)
                                 : libdeflate_crc32(crc, bytes.data(), bytes.size());
}

std::uint32_t crc_share(CrcKind kind, std::uint32_t crc, std::uint64_t bytes_after) {
  return (kind == CrcKind::crc32c ? castagnoli : ieee).shift(crc, bytes_after);
}

}  // namespace tensorgraft
