#pragma once

#include <string_view>

namespace tensorgraft::report {

/// page.html with its style and scripts in it, and `@data@` where its data goes. The build makes
/// it.
extern const std::string_view page;

}  // namespace tensorgraft::report
