#include <gtest/gtest.h>

#include <array>

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/crc.h"
#include "support.h"

namespace tensorgraft {
namespace {

TEST(Crc, GivesThePublishedCheckValue) {
  EXPECT_EQ(crc32c_reference(bytes_of("123456789")), 0xe3069283);
  EXPECT_EQ(crc_of(CrcKind::crc32c, bytes_of("123456789")), 0xe3069283);
}

TEST(Crc, MatchesTheReferenceAtAnyLengthAndAlignment) {
  Random random;
  const std::string data = random.bytes(1 << 18);
  for (int round = 0; round < 600; ++round) {
    const Bytes bytes = bytes_of(data).subspan(random.between(0, 63),
                                               round < 300 ? round : random.between(0, 200'000));
    const auto before = static_cast<std::uint32_t>(random.between(0, 0xffffffff));
    ASSERT_EQ(crc_of(CrcKind::crc32c, bytes, before), crc32c_reference(bytes, before))
        << bytes.size();
  }
}

TEST(Crc, SharesOfThePiecesMakeTheWhole) {
  Random random;
  const std::string data = random.bytes(1 << 20);
  std::uint32_t sum = 0;
  for (Bytes rest = bytes_of(data); !rest.empty();) {
    const Bytes piece = rest.first(random.between(0, std::ssize(rest)));
    rest = rest.subspan(piece.size());
    sum ^= crc_share(CrcKind::crc32c, crc_of(CrcKind::crc32c, piece), rest.size());
  }
  EXPECT_EQ(sum, crc32c_reference(bytes_of(data)));
}

/// Every pattern of the top 16 bits, over low bits at and around the ties of narrower types.
std::string edge_values(DType dtype) {
  const int width = info(dtype).cell_bytes;
  std::string values;
  for (const std::uint64_t low : {0x0, 0x1, 0x0fff, 0x1000, 0x3000, 0x7fff, 0x8000, 0x8001}) {
    for (std::uint64_t top = 0; top < (width == 1 ? 0x100U : 0x10000U); ++top) {
      const std::uint64_t bits = width <= 2 ? top : (top << (8 * width - 16)) | low;
      values += encoded(bits).substr(0, width);
    }
    if (width <= 2) break;
  }
  return values;
}

TEST(Cast, MatchesTheReferenceBitForBit) {
  constexpr std::array dtypes{DType::float64,  DType::float32,       DType::float16,
                              DType::bfloat16, DType::float8_e4m3fn, DType::float8_e5m2fnuz};
  for (const DType from : dtypes) {
    // Misaligned, and one short of a whole number of vectors.
    const std::string values = "?" + edge_values(from);
    const std::byte* in = bytes_of(values).data() + 1;
    const std::size_t count = ((values.size() - 1) / info(from).cell_bytes) - 1;
    for (const DType to : dtypes) {
      if (to == from) continue;
      SCOPED_TRACE(std::string(name_of(from)) + " to " + std::string(name_of(to)));
      std::string fast((count + 1) * info(to).cell_bytes, '?');
      std::string plain = fast;
      EXPECT_EQ(cast_floats(from, in, to, mutable_bytes_of(fast).data() + 1, count),
                cast_floats_reference(from, in, to, mutable_bytes_of(plain).data() + 1, count));
      EXPECT_TRUE(fast == plain);
    }
  }
}

TEST(StridedCopy, MovesEachCellAndTouchesNothingElse) {
  Random random;
  for (int round = 0; round < 300; ++round) {
    const std::int64_t width = std::array{1, 2, 3, 4, 8, 16}[round % 6];
    const Shape shape = random.shape();
    Shape from = random.strides_for(shape);
    Shape to = random.strides_for(shape);
    if (round % 7 == 0) from.back() = 0;
    const std::string source = random.bytes(reach_of(shape, from) * width);
    std::string expected = random.bytes(reach_of(shape, to) * width);
    std::string actual = expected;
    for (std::int64_t& stride : from) stride *= width;
    for (std::int64_t& stride : to) stride *= width;

    for_each_index(whole(shape), [&](const Shape& index) {
      expected.replace(offset_of(index, to), width, source, offset_of(index, from), width);
    });
    copy_strided(bytes_of(source).data(), mutable_bytes_of(actual).data(),
                 copy_axes(shape, from, to), width);
    ASSERT_TRUE(actual == expected) << to_string(shape) << to_string(from) << to_string(to);
  }
}

TEST(ByteOrder, SwapsTheHalvesOfAComplexNumberApart) {
  std::string complex = "12345678";
  std::string real = complex;
  swap_byte_order(mutable_bytes_of(complex), DType::complex64);
  swap_byte_order(mutable_bytes_of(real), DType::float64);
  EXPECT_EQ(complex, "43218765");
  EXPECT_EQ(real, "87654321");
}

}  // namespace
}  // namespace tensorgraft
