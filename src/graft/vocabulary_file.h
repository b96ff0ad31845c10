#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/path.h"

namespace tensorgraft {

/// The map of rows lies outside the memory budget.
inline constexpr std::int64_t most_token_rows = std::int64_t{1} << 31;

struct Token {
  std::int64_t id;
  std::string text;

  auto operator<=>(const Token&) const = default;
};

/// At least one token, in the order of their ids.
std::vector<Token> read_vocabulary(const Path& path);

}  // namespace tensorgraft
