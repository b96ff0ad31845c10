#include "tensor/index_memory.h"

#include <gtest/gtest.h>

#include "base/hash_index.h"

namespace tensorgraft {
namespace {

Shape shape_of(std::int64_t number) { return {(number % 100) + 1, (number % 7) + 1}; }

TEST(IndexMemory, ItsTensorsAndNamesOutliveIt) {
  // Enough for chunks of every size, and for more shapes than are remembered.
  constexpr std::int64_t count = 60'000;
  const SourcePtr file = memory_source("file", std::string(700, '\0'));
  std::vector<std::pair<SharedText, Tensor>> made;
  {
    IndexMemory memory;
    for (std::int64_t i = 0; i < count; ++i) {
      const SharedText name = memory.name(std::string(i % 50, 'w'));
      made.emplace_back(
          name, memory.stored(DType::uint8, shape_of(i), memory.extent({{file, 0, 700}, name})));
    }
  }
  for (std::int64_t i = 0; i < count; ++i) {
    ASSERT_EQ(made[i].first.view(), std::string(i % 50, 'w'));
    ASSERT_EQ(made[i].second.shape(), shape_of(i));
  }
}

TEST(SharedText, HoldsAnyBytes) {
  const std::string bytes("a\0\xff", 3);
  EXPECT_EQ(SharedText(bytes).string(), bytes);
  EXPECT_TRUE(SharedText().empty());
  EXPECT_TRUE(SharedText("").empty());
}

TEST(StringTable, KeepsItsNumbersWhileItGrowsIntoHugePages) {
  constexpr std::size_t count = 150'000;
  StringTable table;
  for (std::size_t i = 0; i < count; ++i) table.add(std::to_string(i));
  for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(table.find(std::to_string(i)), i);
  EXPECT_EQ(table.find("w"), std::nullopt);
}

}  // namespace
}  // namespace tensorgraft
