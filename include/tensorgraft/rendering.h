#pragma once

#include <cstdint>

namespace tensorgraft {

/// Text escapes the control characters in names. JSON is described in docs/reference/commands.md.
enum class Rendering : std::uint8_t { text, colored_text, json };

}  // namespace tensorgraft
