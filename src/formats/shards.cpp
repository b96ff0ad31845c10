#include "formats/shards.h"

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft {

std::optional<ShardName> ShardName::parse(std::string_view name) {
  const auto [before_count, count] = split_trailing_number(name);
  if (!before_count.ends_with("-of-")) return std::nullopt;
  const auto [stem, number] =
      split_trailing_number(before_count.substr(0, before_count.size() - 4));
  const std::optional<std::uint64_t> number_value = parse_unsigned(number);
  const std::optional<std::uint64_t> count_value = parse_unsigned(count);
  if (!stem.ends_with('-') || number.size() < 5 || !number_value || !count_value)
    return std::nullopt;
  return ShardName{std::string(stem.substr(0, stem.size() - 1)), *number_value, *count_value};
}

std::string ShardName::text() const { return formatted("{}-{:05}-of-{:05}", stem, number, count); }

}  // namespace tensorgraft
