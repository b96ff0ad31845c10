// Targets that are no checkpoints: a config alone, and optimizers in memory.

#include "callbacks.h"
#include "formats/config_target.h"
#include "graft/resume/live.h"

namespace tensorgraft::python {
namespace {

BuiltModel build_model(const std::string& config, const std::string& architecture) {
  // The name of the class; and each entry, with whether it is a tied name that is not stored.
  using Built = std::pair<std::string, std::vector<std::pair<Entry, bool>>>;
  auto [name, rows] = in_python([&] {
    const nb::object build = nb::module_::import_("tensorgraft._config_target").attr("build");
    return nb::cast<Built>(build(nb::bytes(config.data(), config.size()), architecture));
  });
  BuiltModel model{std::move(name), {}};
  for (auto& [entry, is_implied] : rows)
    model.entries.emplace_back(std::move(entry)).implied = is_implied;
  return model;
}

void bind_live_optimizers(nb::module_& module) {
  using Parameter = LiveOptimizer::Parameter;
  nb::class_<Parameter>(module, "LiveParameter")
      .def(nb::init<std::size_t, std::string, std::map<std::string, Tensor>>());
  nb::class_<LiveOptimizer>(module, "LiveOptimizer")
      .def(nb::init<std::string, std::vector<OptimizerState::Group>, std::vector<Parameter>>());
  module.def("with_live_optimizers", with_live_optimizers);

  nb::class_<LiveHandover::Parameter>(module, "ParameterHandover")
      .def_ro("source", &LiveHandover::Parameter::from)
      .def_ro("slots", &LiveHandover::Parameter::slots);
  nb::class_<LiveHandover>(module, "LiveHandover")
      .def_ro("source", &LiveHandover::from)
      .def_ro("groups", &LiveHandover::groups)
      .def_ro("parameters", &LiveHandover::parameters);
  module.def("live_handovers", live_handovers);
}

}  // namespace

void bind_targets(nb::module_& module) {
  install_model_builder(build_model);
  module.def("open_target", open_target, WithoutGil());
  bind_live_optimizers(module);
}

}  // namespace tensorgraft::python
