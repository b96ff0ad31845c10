#include "redis/url.h"

#include <gtest/gtest.h>

#include "tensorgraft/error.h"

namespace tensorgraft::redis {
namespace {

TEST(RedisUrl, HasItsPartsAndDefaults) {
  const Url full = Url::parse("REDISS://ann:p%40s/s@:#?%@[::1]:6380/2");
  EXPECT_EQ(full.user, "ann");
  EXPECT_EQ(full.password, "p@s/s@:#?%");
  EXPECT_EQ(full.address, (Address{"::1", 6380}));
  EXPECT_EQ(full.shown(), "rediss://[::1]:6380/2");
  EXPECT_EQ(Url::parse("valkey://my_cache/").shown(), "redis://my_cache:6379");
  EXPECT_EQ(Url::parse("redis://[::1]/3").shown(), "redis://[::1]:6379/3");
}

TEST(RedisUrl, RefusesWhatNamesNoServer) {
  for (const std::string rest : {"", ":1", "[]", "[::1", "::1", "a:", "a:0", "a:-1", "a:1x",
                                 "a:65536", "a:4294967297", "a/x", "a/1/2", "a#1", "a?db=1"}) {
    EXPECT_THROW(Url::parse("redis://" + rest), Error) << rest;
  }
}

}  // namespace
}  // namespace tensorgraft::redis
