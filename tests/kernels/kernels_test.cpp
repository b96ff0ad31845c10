#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/crc.h"
#include "kernels/distance.h"
#include "kernels/summary.h"
#include "kernels/vector.h"
#include "support/support.h"

namespace tensorgraft {
namespace {

TEST(Crc, GivesThePublishedCheckValues) {
  for (const auto crc : {crc_reference, crc_of}) {
    EXPECT_EQ(crc(CrcKind::crc32c, bytes_of("123456789"), 0), 0xe3069283);
    EXPECT_EQ(crc(CrcKind::crc32, bytes_of("123456789"), 0), 0xcbf43926);
  }
}

TEST(Crc, MatchesTheReferenceAtAnyLengthAndAlignment) {
  Random random;
  const std::string data = random.bytes(1 << 15);
  for (int round = 0; round < 600; ++round) {
    const Bytes bytes = bytes_of(data).subspan(random.between(0, 63),
                                               round < 300 ? round : random.between(0, 20'000));
    const auto before = static_cast<std::uint32_t>(random.between(0, 0xffffffff));
    for (const CrcKind kind : {CrcKind::crc32c, CrcKind::crc32}) {
      ASSERT_EQ(crc_of(kind, bytes, before), crc_reference(kind, bytes, before)) << bytes.size();
    }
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
  EXPECT_EQ(sum, crc_reference(CrcKind::crc32c, bytes_of(data)));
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
  // In order, the NaNs have whole vectors to themselves; so some come again, each among ordinary
  // values.
  Random random;
  return values + random.bytes(width << 14);
}

/// The emulators say which paths they are there to run, so that none is passed over in silence.
TEST(VectorKernels, AreThoseThatTheProcessorHas) {
  std::string names;
  for (const VectorKernels& path : vector_kernels()) names.append(path.name).append(" ");
  EXPECT_TRUE(names.ends_with("baseline "));
  if (const char* best = std::getenv("EXPECTED_KERNELS")) {
    EXPECT_EQ(vector_kernels().front().name, best);
  }
}

/// Bochs 2.7 rounds a tie to float16 away from zero, in the AVX2 instruction too, where a real
/// processor rounds to even. Both strings start with a spare byte.
void forgive_bochs(std::string& fast, const std::string& plain) {
  if (std::getenv("IN_BOCHS") == nullptr) return;
  for (std::size_t low = 1; low < fast.size(); low += 2) {
    if (fast[low] == (plain[low] | 1)) fast[low] = plain[low];
  }
}

constexpr std::array float_dtypes{
    DType::float64,        DType::float32,     DType::float16,         DType::bfloat16,
    DType::float8_e4m3fn,  DType::float8_e5m2, DType::float8_e4m3fnuz, DType::float8_e4m3b11fnuz,
    DType::float8_e5m2fnuz};

TEST(Cast, MatchesTheReferenceBitForBit) {
  for (const DType from : float_dtypes) {
    // Misaligned, and one short of a whole number of vectors.
    const std::string values = "?" + edge_values(from);
    const std::byte* in = bytes_of(values).data() + 1;
    const std::size_t count = ((values.size() - 1) / info(from).cell_bytes) - 1;
    for (const DType to : float_dtypes) {
      SCOPED_TRACE(std::string(name_of(from)) + " to " + std::string(name_of(to)));
      std::string plain((count + 1) * info(to).cell_bytes, '?');
      const std::uint64_t overflows =
          cast_floats_reference(from, in, to, mutable_bytes_of(plain).data() + 1, count);
      for (const VectorKernels& path : vector_kernels()) {
        std::string fast(plain.size(), '?');
        EXPECT_EQ(path.cast(from, in, to, mutable_bytes_of(fast).data() + 1, count), overflows)
            << path.name;
        if (to == DType::float16) forgive_bochs(fast, plain);
        EXPECT_TRUE(fast == plain) << path.name;
      }
    }
  }
}

TEST(Cast, CountsBothZeros) {
  Random random;
  for (const DType dtype : {DType::float64, DType::float32, DType::bfloat16, DType::float8_e5m2}) {
    std::vector<double> values(5000);
    for (double& value : values) value = std::array{0.0, -0.0, 0.0, 2.0}[random.between(0, 3)];
    std::vector<std::byte> stored(values.size() * info(dtype).cell_bytes);
    cast_floats(DType::float64, std::as_bytes(std::span(values)).data(), dtype, stored.data(),
                values.size());
    EXPECT_EQ(count_zeros(dtype, stored.data(), values.size()), std::ranges::count(values, 0.0));
  }
}

/// Of many magnitudes, so that another order of adding, or a fused multiply-add, would show.
std::vector<float> random_floats(Random& random, std::size_t count) {
  std::vector<float> values(count);
  for (float& value : values) {
    value = std::ldexp(static_cast<float>(random.between(-0xffffff, 0xffffff)),
                       static_cast<int>(random.between(-60, 0)));
    if (random.between(0, 20) == 0) value *= 0;
  }
  return values;
}

/// Finite values of a floating dtype, misaligned, and the same as doubles.
struct StoredFloats {
  StoredFloats(Random& random, DType dtype, std::size_t count)
      : bytes(1 + (count * info(dtype).cell_bytes)), values(count) {
    std::vector<float> floats = random_floats(random, count);
    for (float& value : floats) value = std::fmod(value, 25.0F);
    cast_floats_reference(DType::float32, std::as_bytes(std::span(floats)).data(), dtype, &bytes[1],
                          count);
    cast_floats_reference(dtype, data(), DType::float64,
                          std::as_writable_bytes(std::span(values)).data(), count);
  }

  const std::byte* data() const { return &bytes[1]; }

  std::vector<std::byte> bytes;
  std::vector<double> values;
};

/// `volatile` keeps the compiler from fusing the multiplication in a term.
template <typename Term>
double sum_in_lanes(std::size_t count, const Term& term) {
  std::array<double, sum_lanes> lanes{};
  for (std::size_t i = 0; i < count; ++i) {
    const volatile double rounded = term(i);
    lanes[i % sum_lanes] += rounded;
  }
  return std::accumulate(lanes.begin(), lanes.end(), 0.0);
}

TEST(VectorKernels, SumBitForBitAlike) {
  Random random;
  for (std::size_t round = 0; round < 100; ++round) {
    const DType dtype = float_dtypes[round % float_dtypes.size()];
    const std::size_t count = sum_lanes * random.between(1, 128);
    const StoredFloats first(random, dtype, count);
    const StoredFloats second(random, dtype, count);
    const std::vector<double>& a = first.values;
    const std::vector<double>& b = second.values;
    const ValueSums values{
        a[0],
        sum_in_lanes(count, [&](std::size_t i) { return a[i] - a[0]; }),
        sum_in_lanes(count, [&](std::size_t i) { return (a[i] - a[0]) * (a[i] - a[0]); }),
        std::ranges::min(a),
        std::ranges::max(a),
        static_cast<std::uint64_t>(std::ranges::count(a, 0.0))};
    GapSums gaps{sum_in_lanes(count, [&](std::size_t i) { return (a[i] - b[i]) * (a[i] - b[i]); }),
                 sum_in_lanes(count, [&](std::size_t i) { return b[i] * b[i]; }), 0, 0};
    for (std::size_t i = 0; i < count; ++i) {
      gaps.largest = std::max(gaps.largest, std::abs(a[i] - b[i]));
      gaps.differing += std::abs(a[i] - b[i]) > 0.125 + (std::abs(b[i]) / 2) ? 1 : 0;
    }
    for (const VectorKernels& path : vector_kernels()) {
      SCOPED_TRACE(std::string(path.name) + " " + std::string(name_of(dtype)));
      ASSERT_EQ(path.sum_values(dtype, first.data(), count), values);
      ASSERT_EQ(path.sum_gaps(dtype, first.data(), second.data(), count, {0.125, 0.5}), gaps);
    }
  }
}

template <typename Number>
void expect_plain_scaling(const ArithmeticKernels<Number>& kernels, DType dtype, Random& random) {
  const std::size_t count = random.between(1, 100);
  std::vector<Number> fast(count, 7);
  std::vector<Number> plain(count);
  for (const bool continues : {false, true}) {
    const StoredFloats stored(random, dtype, count);
    kernels.scale(dtype, stored.data(), Number{1} / 3, fast.data(), count, continues);
    for (std::size_t i = 0; i < count; ++i) {
      const volatile Number term = static_cast<Number>(stored.values[i]) * (Number{1} / 3);
      plain[i] += term;
    }
    ASSERT_EQ(fast, plain) << name_of(dtype);
  }
}

TEST(VectorKernels, ScaleBitForBitAlike) {
  Random random;
  for (const VectorKernels& path : vector_kernels()) {
    SCOPED_TRACE(path.name);
    for (const DType dtype : float_dtypes) {
      expect_plain_scaling(path.floats, dtype, random);
      expect_plain_scaling(path.doubles, dtype, random);
    }
  }
}

/// `volatile` keeps the compiler from fusing the reference's multiplications.
template <typename Number>
void expect_plain_arithmetic(const ArithmeticKernels<Number>& kernels, Random& random) {
  const auto size = [&](std::int64_t most) {
    return static_cast<std::size_t>(random.between(1, most));
  };
  const auto numbers = [&](std::size_t count) {
    const std::vector<float> floats = random_floats(random, count);
    return std::vector<Number>(floats.begin(), floats.end());
  };
  const std::size_t rows = size(9);
  const std::size_t depth = size(20);
  const std::size_t columns = size(150);
  const std::vector<Number> left = numbers(rows * depth);
  const std::vector<Number> right = numbers(depth * columns);
  std::vector<Number> fast = numbers(rows * columns);
  std::vector<Number> plain = fast;
  kernels.multiply({{left.data(), depth},
                    {right.data(), columns},
                    {fast.data(), columns},
                    rows,
                    depth,
                    columns,
                    true});
  for (std::size_t i = 0; i < plain.size(); ++i) {
    for (std::size_t k = 0; k < depth; ++k) {
      const volatile Number term =
          left[(i / columns * depth) + k] * right[(k * columns) + (i % columns)];
      plain[i] += term;
    }
  }
  ASSERT_EQ(fast, plain);

  const std::vector<Number> other = numbers(plain.size());
  kernels.combine(BinaryOperation::subtract, fast.data(), other.data(), fast.data(), fast.size());
  kernels.combine_with(BinaryOperation::divide, fast.data(), 3, fast.size());
  for (std::size_t i = 0; i < plain.size(); ++i) plain[i] = (plain[i] - other[i]) / 3;
  ASSERT_EQ(fast, plain);
  ASSERT_TRUE(kernels.are_finite(fast.data(), fast.size()));
  fast[size(std::ssize(fast)) - 1] = random.between(0, 1) == 0 ? NAN : -INFINITY;
  ASSERT_FALSE(kernels.are_finite(fast.data(), fast.size()));
}

TEST(VectorKernels, ComputeBitForBitAlike) {
  Random random;
  for (const VectorKernels& path : vector_kernels()) {
    SCOPED_TRACE(path.name);
    for (int round = 0; round < 100; ++round) {
      expect_plain_arithmetic(path.floats, random);
      expect_plain_arithmetic(path.doubles, random);
    }
  }
}

TEST(VectorKernels, GiveExpAndLogAlikeAndWithinTwoUnits) {
  Random random;
  std::vector<double> values{0,    -0.0,   1,     -1,       709.7,     710, -745,
                             -746, 5e-324, 1e308, HUGE_VAL, -HUGE_VAL, NAN};
  for (int i = 0; i < 5000; ++i) {
    const auto digits = static_cast<double>(random.between(-(1LL << 52), 1LL << 52));
    values.push_back(std::ldexp(digits, static_cast<int>(i % 2 == 0 ? random.between(-60, -42)
                                                                    : random.between(-1120, 970))));
  }
  for (const UnaryOperation operation : {UnaryOperation::exp, UnaryOperation::log}) {
    for (const VectorKernels& path : vector_kernels()) {
      std::vector<double> results = values;
      path.doubles.apply(operation, results.data(), results.size());
      for (std::size_t i = 0; i < values.size(); ++i) {
        const double exact =
            operation == UnaryOperation::exp ? std::exp(values[i]) : std::log(values[i]);
        ASSERT_EQ(std::isnan(results[i]), std::isnan(exact)) << values[i];
        if (std::isnan(exact)) continue;
        ASSERT_EQ(results[i], result_of(operation, values[i])) << path.name;
        const double near = std::nextafter(std::nextafter(results[i], exact), exact);
        ASSERT_EQ(near, exact) << values[i];
      }
    }
  }
}

/// Every third has NaN or Inf, and the squares of two in three are out of a double's range.
std::vector<double> awkward_doubles(Random& random, int round) {
  std::vector<double> values;
  for (const float value : random_floats(random, 8 * sum_lanes))
    values.push_back(std::ldexp(double{value}, std::array{0, 700, -700}[round % 3]));
  if (round % 9 >= 6)
    values[random.between(0, std::ssize(values) - 1)] = round % 2 == 0 ? NAN : -INFINITY;
  return values;
}

// Values that come one at a time take no vector code.

TEST(Summary, OfABatchIsThatOfItsValuesInTurn) {
  Random random;
  for (int round = 0; round < 54; ++round) {
    const std::vector<double> values = awkward_doubles(random, round);
    const Summary fast = Summary::of(DType::float64, std::as_bytes(std::span(values)));
    Summary plain;
    for (const double& value : values)
      plain += Summary::of(DType::float64, std::as_bytes(std::span(&value, 1)));
    ASSERT_EQ(std::tie(fast.nan, fast.inf, fast.zeros, fast.finite, fast.min, fast.max),
              std::tie(plain.nan, plain.inf, plain.zeros, plain.finite, plain.min, plain.max));
    ASSERT_LE(std::abs(fast.mean - plain.mean), 1e-12 * (plain.max - plain.min));
    ASSERT_LE(std::abs(fast.squares - plain.squares), 1e-10 * plain.squares);
  }
}

TEST(Distance, OfABatchIsThatOfItsPairsInTurn) {
  Random random;
  for (int round = 0; round < 81; ++round) {
    const std::vector<double> a = awkward_doubles(random, round);
    const std::vector<double> b = awkward_doubles(random, round / 9);
    const auto distance = [&](std::size_t first, std::size_t count) {
      return Distance::of(DType::float64, std::as_bytes(std::span(a).subspan(first, count)),
                          DType::float64, std::as_bytes(std::span(b).subspan(first, count)), 0,
                          0.3);
    };
    const Distance fast = distance(0, a.size());
    Distance plain;
    for (std::size_t i = 0; i < a.size(); ++i) plain += distance(i, 1);
    const auto is_near = [](long double x, long double y) {
      return x == y || std::abs(x - y) <= 1e-12 * y;
    };
    ASSERT_EQ(fast.differing, plain.differing);
    ASSERT_TRUE(is_near(fast.largest, plain.largest));
    ASSERT_TRUE(is_near(fast.difference_squares, plain.difference_squares));
    ASSERT_TRUE(is_near(fast.reference_squares, plain.reference_squares));
  }
}

TEST(StridedCopy, TransposesWholeTilesAndTheirEdges) {
  Random random;
  for (const std::int64_t width : {1, 2, 4, 8}) {
    const std::string source = random.bytes(163 * 275 * width);
    const Shape from{width, 163 * width};
    const Shape to{275 * width, width};
    std::string actual(source.size(), '?');
    copy_strided(bytes_of(source).data(), mutable_bytes_of(actual).data(),
                 copy_axes({163, 275}, from, to), width);
    for_each_index(whole({163, 275}), [&](const Shape& index) {
      ASSERT_EQ(actual.substr(offset_of(index, to), width),
                source.substr(offset_of(index, from), width));
    });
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
