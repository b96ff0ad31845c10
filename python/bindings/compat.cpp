// What the drop-in modules need.

#include "base/text.h"
#include "bindings.h"
#include "compat/variables.h"
#include "embeddings/find/easyrec_name.h"
#include "formats/drop_in.h"
#include "tensorgraft/checkpoint_reader.h"

namespace tensorgraft::python {

void bind_compat(nb::module_& module) {
  nb::class_<CheckpointReader>(module, "CheckpointReader")
      .def_static(
          "open", [](const std::string& path) { return CheckpointReader(path); }, WithoutGil())
      .def_prop_ro("checkpoint", [](const CheckpointReader& self) { return self.checkpoint(); })
      .def("debug_string", &CheckpointReader::DebugString);
  module.def("tensorflow_dtype_number",
             [](const std::string& dtype) { return tensorflow_dtype_number(parse_dtype(dtype)); });
  module.def("latest_in_state_file", &latest_in_state_file, WithoutGil());

  module.def("printable", [](const std::string& text) { return printable(text); });
  module.def("normalised_embed_name", [](const std::string& name) {
    const std::optional<EmbedName> found = normalised_embed_name(name);
    return found ? std::optional(std::pair(found->table, found->part)) : std::nullopt;
  });

  nb::class_<Variable>(module, "Variable").def(nb::init<std::string, bool>());
  nb::class_<VariableGroup>(module, "VariableGroup")
      .def_ro("name", &VariableGroup::name)
      .def_ro("members", &VariableGroup::members)
      .def_ro("is_sliced", &VariableGroup::is_sliced);
  module.def("group_variables",
             [](const std::vector<Variable>& variables) { return group_variables(variables); });
  module.def(
      "groups_to_restore", [](const std::vector<Variable>& variables, std::vector<NamePair> map,
                              std::vector<std::string> filters, std::string scope) {
        return groups_to_restore(variables, {std::move(map), std::move(filters), std::move(scope)});
      });
}

}  // namespace tensorgraft::python
