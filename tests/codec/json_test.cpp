#include "codec/json.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/json_writer.h"
#include "support/support.h"

namespace tensorgraft {
namespace {

using Judge = nlohmann::json;

/// All fractions are alike to our reader, and so are integers beyond 64 bits.
Judge judged(const Json& value) {
  Judge result = value.type() == Json::Type::array ? Judge::array() : Judge::object();
  switch (value.type()) {
    case Json::Type::null: return nullptr;
    case Json::Type::boolean: return value.boolean();
    case Json::Type::integer: return value.integer();
    case Json::Type::real: return 0.5;
    case Json::Type::string: return value.string();
    case Json::Type::array:
      for (const Json& item : value.array()) result.push_back(judged(item));
      break;
    case Json::Type::object:
      for (const Json& member : value.object()) result[member.key()] = judged(member);
  }
  return result;
}

bool level_fractions(int /*depth*/, Judge::parse_event_t /*event*/, Judge& value) {
  if (value.is_number_float() || (value.is_number_unsigned() && value.get<std::int64_t>() < 0)) {
    value = 0.5;
  }
  return true;
}

TEST(Json, AgreesWithNlohmannOnDamagedDocuments) {
  const std::string valid =
      "{\"a long name.weight\": {\"shape\": [0, -12, 9223372036854775807, -9223372036854775808]},\n"
      " \"sizes\": [7, 10, 999999999999999999, 1000000000000000000, 9999999999999999999, 42],"
      "\t\"\\u00e9\\ud83d\\ude00\\n\\\"\\/\\u0000\": [true, false, null, 1.5, -0, 2E-3, {}, []],\r"
      "\"é€😀 and plain text\": \"\", \"big\": 9223372036854775808}";
  const std::string_view alphabet = "\"\\{}[]:,-+.0129eEudcn \n\x1f\x7f\x80\xa0\xc3\xed\xf4\xff";
  Random random;
  int accepted = 0;
  for (int round = 0; round < 30'000; ++round) {
    std::string text = valid;
    for (int edits = round % 3; edits > 0; --edits) {
      text.replace(random.between(0, std::ssize(text)), random.between(0, 2), random.between(0, 1),
                   alphabet[random.between(0, std::ssize(alphabet) - 1)]);
    }
    if (round % 3 == 0 && round > 0) text.resize(random.between(0, std::ssize(text)));
    Judge expected;
    try {
      expected = Judge::parse(text, level_fractions);
    } catch (const Judge::out_of_range&) {
      continue;  // A fraction that no double holds is still JSON.
    } catch (const Judge::parse_error&) {
      ASSERT_THROW(Json::parse(text), Error) << text;
      continue;
    }
    ASSERT_EQ(judged(Json::parse(text)), expected) << text;
    ++accepted;
  }
  EXPECT_GT(accepted, 2000);
}

TEST(Json, SaysWhereItIsInvalid) {
  try {
    Json::parse(std::string_view("{\n  \"a\": 1\0}", 12));
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::data_loss);
    EXPECT_NE(std::string_view(error.what()).find("at line 2, column 9"), std::string_view::npos);
  }
}

TEST(Json, IntegersAreWrittenWithTheirSign) {
  JsonWriter json(0);
  json.begin_array().integer(std::int64_t{-97}).integer(UINT64_MAX).end();
  EXPECT_EQ(json.finish(), "[-97,18446744073709551615]");
}

TEST(Json, RefusesEndlessNesting) {
  EXPECT_NO_THROW(Json::parse(std::string(200, '[') + std::string(200, ']')));
  EXPECT_THROW(Json::parse(std::string(1'000'000, '[')), Error);
}

}  // namespace
}  // namespace tensorgraft
