#pragma once

#include <string_view>

namespace tensorgraft::report {

/// page.html with its style and scripts inlined by the build. `@data@` marks where the data goes.
extern const std::string_view page;

}  // namespace tensorgraft::report
