#include "bindings.h"
#include "cli/run.h"

namespace tensorgraft::python {

void bind_command(nb::module_& module) {
  module.def(
      "run_command",
      [](const std::vector<std::string>& words) { return static_cast<int>(cli::run(words, {})); },
      WithoutGil());
}

}  // namespace tensorgraft::python
