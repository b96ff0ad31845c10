#pragma once

#include <string_view>

namespace tensorgraft::fuzz {

/// Gives any bytes to some parsers. Whatever it throws is a finding.
using Target = void (*)(std::string_view input);

/// Throws, with the names that there are, for any other.
Target target_named(std::string_view name);

}  // namespace tensorgraft::fuzz
