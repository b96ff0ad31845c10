#include "codec/text_file.h"

#include <gtest/gtest.h>

#include "base/text.h"

namespace tensorgraft {
namespace {

using namespace std::string_literals;

TEST(TextFile, DecodesEachEncodingToItsLastCharacter) {
  EXPECT_EQ(decode_characters("\xff\xfe\xe9\0\x3d\xd8\0\xde"s), "é😀");
  EXPECT_EQ(decode_characters("\xff\xfe\0\0\xe9\0\0\0\0\xf6\x01\0"s), "é😀");
  EXPECT_EQ(decode_characters("\0x\0y\xd8\x3d"s), "xy\ufffd");
  EXPECT_EQ(decode_characters("\xfe\xff"), "");
  EXPECT_EQ(decode_characters("caf\xe9"), "caf\xe9");
}

TEST(Text, KnowsTheWidthOfCharacters) {
  EXPECT_EQ(display_width("模型😀"), 6);
  EXPECT_EQ(display_width("e\u0301กั"), 2);
}

}  // namespace
}  // namespace tensorgraft
