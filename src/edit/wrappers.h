#pragma once

#include <optional>
#include <string>
#include <string_view>

// The segments that training wrappers add to names.

namespace tensorgraft {

bool is_wrapper(std::string_view segment);

/// The name without its wrappers, or empty if it has none. Its last segment names the tensor
/// itself, and stays.
std::optional<std::string> unwrapped(std::string_view name, char separator);

}  // namespace tensorgraft
