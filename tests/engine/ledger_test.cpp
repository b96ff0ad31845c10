#include <gtest/gtest.h>

#include "engine/engine.h"
#include "support/support.h"

namespace tensorgraft {
namespace {

class CopyingDecoder final : public Decoder {
 public:
  explicit CopyingDecoder(SourcePtr source) : source_(std::move(source)) {}

  void next(MutableBytes out) override {
    source_->read(position_, out);
    position_ += out.size();
  }

 private:
  SourcePtr source_;
  std::uint64_t position_ = 0;
};

/// The parameter says whether the extent can only be decoded in order.
class LedgerTest : public testing::TestWithParam<bool> {
 protected:
  static constexpr std::int64_t size = 50'000;

  /// Holds `bytes` under the checksum of the original ones.
  ExtentPtr extent_of(const std::string& bytes) {
    const SourceRange range{memory_source("file", bytes), 0, size};
    Extent extent{range, "tensor",
                  Checksum{CrcKind::crc32c, crc_reference(CrcKind::crc32c, bytes_of(original))}};
    if (GetParam()) {
      extent.decoder = [this, source = range.source] {
        ++passes;
        return std::make_unique<CopyingDecoder>(source);
      };
    }
    return std::make_shared<const Extent>(extent);
  }

  /// One job that reads `count` pieces, which may overlap, and compares them with `bytes`.
  std::optional<ErrorKind> read_pieces(const std::string& bytes, int count) {
    const ExtentPtr extent = extent_of(bytes);
    const JobOptions job{1, 1, {}};
    Engine engine(job, size);
    return failure_of([&] {
      for (int i = 0; i < count; ++i) {
        const std::int64_t start = random.between(0, size - 3000);
        std::string piece(random.between(1, 3000), '\0');
        engine.worker().read(extent, start, mutable_bytes_of(piece));
        EXPECT_TRUE(piece == bytes.substr(start, piece.size()));
      }
      engine.verify();
    });
  }

  Random random;
  const std::string original = random.bytes(size);
  int passes = 0;
};

TEST_P(LedgerTest, AcceptsSoundBytesInAnyPieces) {
  for (int count = 1; count < 100; ++count) ASSERT_EQ(read_pieces(original, count), std::nullopt);
}

TEST_P(LedgerTest, FindsDamageAlsoInBytesThatNobodyAskedFor) {
  for (int count = 1; count < 100; ++count) {
    std::string damaged = original;
    damaged[random.between(0, size - 1)] ^= 1;
    ASSERT_EQ(read_pieces(damaged, count), ErrorKind::data_loss) << count;
  }
}

TEST_P(LedgerTest, SpillsRatherThanDecodeOverAndOver) {
  EXPECT_EQ(read_pieces(original, 500), std::nullopt);
  EXPECT_EQ(passes, GetParam() ? 3 : 0);
}

INSTANTIATE_TEST_SUITE_P(PlainAndDecoded, LedgerTest, testing::Bool());

}  // namespace
}  // namespace tensorgraft
