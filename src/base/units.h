#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace tensorgraft {

/// "1,234,567"
std::string with_commas(std::uint64_t number);
/// "640", "12.0K", "7.2B"
std::string human_count(std::uint64_t count);
/// "640 B", "1.5 GiB"
std::string human_bytes(std::uint64_t bytes);
/// "0:00:45", "26:03:00"
std::string human_duration(std::chrono::seconds time);

/// Reads "4096", "64MiB", "5GB" or "1.5G". GB is a power of 1000; GiB and a bare G, of 1024.
std::uint64_t parse_size(std::string_view text);

}  // namespace tensorgraft
