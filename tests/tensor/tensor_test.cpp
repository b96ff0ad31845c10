// Random compositions of lazy tensors, against the same values worked out one at a time.

#include <gtest/gtest.h>

#include <algorithm>

#include "support/support.h"
#include "tensor/expression/expression.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

/// A float32 tensor and its values in C order.
struct Sample {
  Tensor tensor;
  std::vector<float> values;

  float& at(const Shape& index) {
    return values[offset_of(index, dense_strides(tensor.shape(), 1))];
  }

  std::vector<float> values_in(const Box& box) {
    std::vector<float> found;
    for_each_index(box, [&](const Shape& index) { found.push_back(at(index)); });
    return found;
  }
};

class Samples {
 public:
  explicit Samples(Random& random) : random_(random) {}

  Sample any(const Shape& shape, int depth) {
    switch (depth == 0 ? 0 : random_.between(0, 4)) {
      case 0: return any_stored(shape);
      case 1: return any_slice(shape, depth - 1);
      case 2: return any_mosaic(shape, depth - 1);
      case 3: return any_mean(shape, depth - 1);
      default: return widened_and_back(any(shape, depth - 1));
    }
  }

 private:
  std::int64_t axis_of(const Shape& shape) { return random_.between(0, std::ssize(shape) - 1); }

  Sample any_stored(const Shape& shape) {
    const bool dense = random_.between(0, 1) == 0;
    const Layout layout{random_.between(0, 2),
                        dense ? dense_strides(shape, 1) : random_.strides_for(shape),
                        random_.between(0, 3) == 0};
    std::string bytes = random_.bytes(4 * (layout.offset + reach_of(shape, layout.strides)));
    std::vector<float> values;
    for_each_index(whole(shape), [&](const Shape& index) {
      values.push_back(static_cast<float>(random_.between(-1000, 1000)));
      std::string cell = encoded(values.back());
      if (layout.big_endian) std::ranges::reverse(cell);
      bytes.replace(4 * (layout.offset + offset_of(index, layout.strides)), 4, cell);
    });
    const SourceRange range{memory_source("file", "head" + bytes), 4, bytes.size()};
    const Extent extent{range, "tensor",
                        Checksum{CrcKind::crc32c, crc_reference(CrcKind::crc32c, bytes_of(bytes))}};
    return {stored(DType::float32, shape, std::make_shared<Extent>(extent), layout), values};
  }

  Sample any_slice(const Shape& shape, int depth) {
    Box box = whole(shape);
    Shape larger = shape;
    const std::int64_t axis = axis_of(shape);
    box.start[axis] = random_.between(0, 3);
    larger[axis] += box.start[axis] + random_.between(0, 3);
    Sample source = any(larger, depth);
    return {slice(source.tensor, box), source.values_in(box)};
  }

  Sample any_mosaic(const Shape& shape, int depth) {
    Sample sample{zeros(DType::float32, shape), std::vector<float>(element_count(shape))};
    const std::int64_t axis = axis_of(shape);
    std::vector<Piece> pieces;
    for (Box box = whole(shape); box.start[axis] < shape[axis]; box.start[axis] += box.size[axis]) {
      box.size[axis] = random_.between(1, shape[axis] - box.start[axis]);
      const Sample piece = any(box.size, depth);
      auto value = piece.values.begin();
      for_each_index(box, [&](const Shape& index) { sample.at(index) = *value++; });
      pieces.insert(pieces.begin(), {box.start, piece.tensor});
    }
    sample.tensor = mosaic(DType::float32, shape, pieces);
    return sample;
  }

  Sample any_mean(const Shape& shape, int depth) {
    const std::int64_t axis = axis_of(shape);
    Shape source_shape = shape;
    const std::int64_t length = source_shape[axis] = random_.between(1, 5);
    Sample source = any(source_shape, depth);
    std::vector<float> values;
    for_each_index(whole(shape), [&](Shape index) {
      double sum = 0;
      for (index[axis] = 0; index[axis] < length; ++index[axis]) sum += source.at(index);
      values.push_back(static_cast<float>(sum / static_cast<double>(length)));
    });
    return {
        evaluate(broadcast(mean(source.tensor, std::array{static_cast<std::size_t>(axis)}), shape),
                 DType::float32),
        values};
  }

  static Sample widened_and_back(const Sample& source) {
    const Tensor wide = evaluate(source.tensor, DType::float64);
    return {evaluate(wide, DType::float32), source.values};
  }

  Random& random_;
};

std::vector<float> read(const Tensor& tensor, const Box& box, const JobOptions& job) {
  std::vector<float> values(element_count(box.size));
  tensor.read(box, std::as_writable_bytes(std::span(values)), job);
  return values;
}

TEST(LazyTensors, GiveAnyBoxUnderAnyBudget) {
  Random random;
  for (int round = 0; round < 200; ++round) {
    const Shape shape = random.shape();
    Sample sample = Samples(random).any(shape, round % 4);
    for (const Box& box : {whole(shape), random.box_in(shape), random.box_in(shape)}) {
      for (const std::uint64_t memory : {1, 100'000, 64 << 20}) {
        ASSERT_TRUE(read(sample.tensor, box, {1, memory, {}}) == sample.values_in(box))
            << "round " << round << ", " << to_string(box) << ", " << memory << " bytes";
      }
    }
  }
}

TEST(LazyTensors, GiveTheSameValuesOnManyThreads) {
  Random random;
  const Shape shape{7, 40'000};
  for (int round = 0; round < 6; ++round) {
    const Sample sample = Samples(random).any(shape, 2);
    ASSERT_TRUE(read(sample.tensor, whole(shape), {4, 1 << 20, {}}) == sample.values) << round;
  }
}

TEST(LazyTensors, RefuseABoxOutside) {
  const Tensor tensor = zeros(DType::float32, {4});
  EXPECT_EQ(failure_of([&] { read(tensor, {{3}, {2}}, {}); }), ErrorKind::invalid_argument);
}

TEST(LazyTensors, RefuseToMoveRowsThatShareACell) {
  const Tensor pairs = zeros(DType::float4_e2m1fn, {8});
  const auto rows =
      std::make_shared<const std::vector<std::int64_t>>(std::vector<std::int64_t>{0, 2});
  const auto filter = std::make_shared<const RowFilter>(
      RowFilter{[&](std::int64_t /*batch*/, Worker& /*worker*/) { return *rows; }, {0, 2}});
  EXPECT_EQ(failure_of([&] { gather(pairs, rows); }), ErrorKind::invalid_argument);
  EXPECT_EQ(failure_of([&] { filter_rows(pairs, filter); }), ErrorKind::invalid_argument);
  EXPECT_EQ(failure_of([&] { interleave(pairs, 2); }), ErrorKind::invalid_argument);
  EXPECT_EQ(failure_of([&] { interleave(reshape(pairs, {4, 2}), 2); }), std::nullopt);
}

TEST(Mosaic, RefusesGapsAndOverlaps) {
  const Tensor two = zeros(DType::float32, {2});
  const auto pieces_at = [&](std::int64_t second, std::int64_t size) {
    return failure_of([&] { mosaic(DType::float32, {size}, {{{0}, two}, {{second}, two}}); });
  };
  EXPECT_EQ(pieces_at(2, 4), std::nullopt);
  EXPECT_EQ(pieces_at(3, 5), ErrorKind::data_loss);
  EXPECT_EQ(pieces_at(1, 3), ErrorKind::data_loss);
  EXPECT_EQ(pieces_at(1, 4), ErrorKind::data_loss);
}

}  // namespace
}  // namespace tensorgraft
