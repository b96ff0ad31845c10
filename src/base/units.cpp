#include "base/units.h"

#include <charconv>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

/// Prints `number`, which is at least `base`, in the largest of `units` that keeps it at 1 or more.
std::string scaled(std::uint64_t number, double base, std::initializer_list<const char*> units) {
  double value = static_cast<double>(number) / base;
  const auto* unit = units.begin();
  for (; value >= base - 0.05 && unit + 1 != units.end(); ++unit) value /= base;
  return formatted("{:.1f}{}", value, *unit);
}

}  // namespace

std::string with_commas(std::uint64_t number) {
  std::string text = std::to_string(number);
  for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string human_count(std::uint64_t count) {
  return count < 1000 ? std::to_string(count) : scaled(count, 1000, {"K", "M", "B", "T"});
}

std::string human_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return formatted("{} B", bytes);
  return scaled(bytes, 1024, {" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"});
}

std::string human_duration(std::chrono::seconds time) {
  const std::int64_t seconds = time.count();
  return formatted("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

std::uint64_t parse_size(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  std::string unit = lowercase(trimmed({parsed.ptr, end}));
  const std::size_t power = unit.empty() ? std::string::npos : std::string("kmgt").find(unit[0]);
  if (power != std::string::npos) {
    unit.erase(0, 1);
    value *= std::pow(unit == "b" ? 1000.0 : 1024.0, static_cast<double>(power + 1));
    if (unit.starts_with('i')) unit.erase(0, 1);
  }
  const bool in_range = value >= 1 && value < 0x1p63;
  if (parsed.ec != std::errc() || !in_range || (!unit.empty() && unit != "b")) {
    throw invalid_argument("{} is not a size; write it like 64MiB or 5GB", in_quotes(text));
  }
  return static_cast<std::uint64_t>(std::llround(value));
}

}  // namespace tensorgraft
