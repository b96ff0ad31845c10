#pragma once

#include <fmt/core.h>

#include <string>

namespace tensorgraft {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format, with fmt's implementation compiled once rather than in every file.
template <typename... Args>
std::string formatted(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_arguments(pattern, fmt::make_format_args(arguments...));
}

}  // namespace tensorgraft
