#include "kernels/crc.h"

#include <array>

#ifdef __aarch64__
#include <arm_acle.h>
#include <sys/auxv.h>
#else
#include <libdeflate.h>
#endif
#ifdef __x86_64__
#include <immintrin.h>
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

  /// `value` times x^(8 * bytes): the effect on a CRC of appending that many zero bytes.
  constexpr std::uint32_t shift(std::uint32_t value, std::uint64_t bytes) const {
    for (; bytes != 0; bytes &= bytes - 1) {
      value = multiply(value, byte_powers_[std::countr_zero(bytes)]);
    }
    return value;
  }

  /// Tables that compute shift() by a fixed count with one look-up for each byte of the value.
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

constexpr const Polynomial& polynomial_of(CrcKind kind) {
  return kind == CrcKind::crc32c ? castagnoli : ieee;
}

template <CrcKind Kind>
std::uint32_t crc_by_table(Bytes bytes, std::uint32_t crc) {
  static constexpr auto table = polynomial_of(Kind).shift_tables(1)[0];
  crc = ~crc;
  for (const std::byte byte : bytes) {
    crc = (crc >> 8) ^ table[(crc ^ static_cast<std::uint8_t>(byte)) & 0xff];
  }
  return ~crc;
}

// The processor's instruction for a step of eight bytes. x86-64 has one only for CRC-32C.
#if defined(__x86_64__)
#define TENSORGRAFT_CRC gnu::target("sse4.2")

template <CrcKind Kind>
[[TENSORGRAFT_CRC]] std::uint64_t step(std::uint64_t state, const std::byte* bytes) {
  static_assert(Kind == CrcKind::crc32c);
  return _mm_crc32_u64(state, load<std::uint64_t>(bytes));
}

#elif defined(__aarch64__)
#define TENSORGRAFT_CRC gnu::target("+crc")

template <CrcKind Kind>
[[TENSORGRAFT_CRC]] std::uint64_t step(std::uint64_t state, const std::byte* bytes) {
  const auto word = load<std::uint64_t>(bytes);
  return Kind == CrcKind::crc32c ? __crc32cd(state, word) : __crc32d(state, word);
}

#endif
#ifdef TENSORGRAFT_CRC

constexpr std::size_t lane_bytes = 1024;

template <CrcKind Kind>
std::uint64_t past_one_lane(std::uint64_t state) {
  static constexpr auto tables = polynomial_of(Kind).shift_tables(lane_bytes);
  return tables[0][state & 0xff] ^ tables[1][state >> 8 & 0xff] ^ tables[2][state >> 16 & 0xff] ^
         tables[3][state >> 24];
}

/// The instruction takes three cycles but can start on every cycle, so three lanes run at once.
template <CrcKind Kind>
[[TENSORGRAFT_CRC]] std::uint32_t crc_by_instruction(Bytes bytes, std::uint32_t crc) {
  std::uint64_t state = ~crc;
  for (; bytes.size() >= 3 * lane_bytes; bytes = bytes.subspan(3 * lane_bytes)) {
    std::uint64_t second = 0;
    std::uint64_t third = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < lane_bytes; i += 8) {
      state = step<Kind>(state, &bytes[i]);
      second = step<Kind>(second, &bytes[i + lane_bytes]);
      third = step<Kind>(third, &bytes[i + (2 * lane_bytes)]);
    }
    state = past_one_lane<Kind>(past_one_lane<Kind>(state) ^ second) ^ third;
  }
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) state = step<Kind>(state, bytes.data());
  return crc_by_table<Kind>(bytes, ~static_cast<std::uint32_t>(state));
}

#endif
#ifdef __x86_64__

constexpr std::size_t fold_bytes = 256;

/// CRC folding: multiplies each 16 bytes by the power of x that moves them `fold_bytes` ahead, and
/// adds them to the bytes there. The last `fold_bytes` then have the checksum of the whole.
/// libdeflate does the same, but Debian 12's version uses registers half as wide.
[[gnu::target("avx2,vpclmulqdq")]] std::uint32_t crc32_by_folding(Bytes bytes, std::uint32_t crc) {
  // x^(8n + 31) and x^(8n - 33), for the two halves.
  constexpr std::uint32_t x7 = 1U << (31 - 7);
  constexpr std::int64_t low = ieee.shift(x7, fold_bytes + 3);
  constexpr std::int64_t high = ieee.shift(x7, fold_bytes - 5);
  const __m256i factors = _mm256_setr_epi64x(low, high, low, high);
  __m256i parts[fold_bytes / 32];  // NOLINT(modernize-avoid-c-arrays): for the alignment.
  std::memcpy(parts, bytes.data(), fold_bytes);
  parts[0] ^= _mm256_setr_epi64x(~crc, 0, 0, 0);
  while ((bytes = bytes.subspan(fold_bytes)).size() >= fold_bytes) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < std::size(parts); ++i) {
      parts[i] = _mm256_clmulepi64_epi128(parts[i], factors, 0x00) ^
                 _mm256_clmulepi64_epi128(parts[i], factors, 0x11) ^
                 _mm256_loadu_si256(reinterpret_cast<const __m256i*>(&bytes[32 * i]));
    }
  }
  return libdeflate_crc32(libdeflate_crc32(~0U, parts, fold_bytes), bytes.data(), bytes.size());
}

#endif

}  // namespace

std::uint32_t crc_reference(CrcKind kind, Bytes bytes, std::uint32_t crc) {
  return kind == CrcKind::crc32c ? crc_by_table<CrcKind::crc32c>(bytes, crc)
                                 : crc_by_table<CrcKind::crc32>(bytes, crc);
}

std::uint32_t crc_of(CrcKind kind, Bytes bytes, std::uint32_t crc) {
  using enum CrcKind;
  if (bytes.empty()) return crc;
#ifdef __x86_64__
  if (kind == crc32c && __builtin_cpu_supports("sse4.2")) {
    return crc_by_instruction<crc32c>(bytes, crc);
  }
  if (kind == crc32 && bytes.size() >= 4 * fold_bytes && __builtin_cpu_supports("avx2") &&
      __builtin_cpu_supports("vpclmulqdq")) {
    return crc32_by_folding(bytes, crc);
  }
#endif
#ifdef __aarch64__
  if ((::getauxval(AT_HWCAP) & HWCAP_CRC32) != 0) {
    return kind == crc32c ? crc_by_instruction<crc32c>(bytes, crc)
                          : crc_by_instruction<crc32>(bytes, crc);
  }
#else
  if (kind == crc32) return libdeflate_crc32(crc, bytes.data(), bytes.size());
#endif
  return crc_reference(kind, bytes, crc);
}

std::uint32_t crc_share(CrcKind kind, std::uint32_t crc, std::uint64_t bytes_after) {
  return polynomial_of(kind).shift(crc, bytes_after);
}

}  // namespace tensorgraft
