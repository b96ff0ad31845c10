#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tensorgraft {

/// A file name of the form `STEM-00002-of-00005`.
struct ShardName {
  std::string stem;
  std::uint64_t number;
  std::uint64_t count;

  static std::optional<ShardName> parse(std::string_view name);
  std::string text() const;
};

/// Whether `bytes` more should start a new shard. A tensor larger than the limit gets its own.
inline bool overfills_shard(std::uint64_t held, std::uint64_t bytes, std::uint64_t limit) {
  return limit > 0 && held > 0 && bytes > 0 && held + bytes > limit;
}

}  // namespace tensorgraft
