#include "io/spool.h"

#include <gtest/gtest.h>

#include <utility>
#include <vector>

#include "support/support.h"

namespace tensorgraft {
namespace {

TEST(Spool, GivesBackWhatLiesInMemoryInTheFileOrAcrossBoth) {
  Random random;
  for (const std::size_t memory_bytes : {0, 150, 10'000}) {
    Spool spool(memory_bytes);
    std::vector<std::pair<Spool::Range, std::string>> written;
    for (const std::size_t size : {0, 100, 100, 0, 5000}) {
      const std::string bytes = random.bytes(size);
      written.emplace_back(spool.append(bytes_of(bytes)), bytes);
    }
    for (const auto& [range, bytes] : written) EXPECT_EQ(spool.read(range), bytes) << memory_bytes;
  }
}

}  // namespace
}  // namespace tensorgraft
