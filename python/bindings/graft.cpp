#include "tensorgraft/graft.h"

#include "bindings.h"
#include "render/notebook.h"
#include "render/report/report.h"

namespace tensorgraft::python {
namespace {

/// The fields of tensorgraft.GraftedTensor.
using GraftedRow = std::tuple<std::string, std::string, std::optional<std::string>, std::string>;

std::vector<GraftedRow> tensors_of(const Graft& graft) {
  std::vector<GraftedRow> rows;
  for (const GraftedTensor& tensor : graft.tensors())
    rows.emplace_back(tensor.name, name_of(tensor.status), tensor.source, tensor.detail);
  return rows;
}

std::vector<std::string> changed_names(const Graft& graft) {
  std::vector<std::string> names;
  for (const GraftedTensor& tensor : graft.tensors()) {
    if (tensor.is_changed) names.push_back(tensor.name);
  }
  return names;
}

void save_page(const Graft& graft, const Checkpoint& source, const Checkpoint& target,
               const std::string& path) {
  GraftPage{graft, source, target}.save(Path(path), /*sync=*/true);
}

}  // namespace

void bind_graft(nb::module_& module) {
  nb::class_<NamePair>(module, "NamePair").def(nb::init<std::string, std::string>());
  module.def("read_name_map", read_name_map, WithoutGil());

  nb::class_<VocabularyChange>(module, "VocabularyChange")
      .def(nb::init<std::string, std::string, std::string>());

  nb::class_<FeatureChange>(module, "FeatureChange")
      .def(nb::init<std::string, std::string, std::string>());

  nb::class_<GraftOptions>(module, "GraftOptions")
      .def(nb::init<>())
      .def_rw("edits", &GraftOptions::edits)
      .def_rw("map", &GraftOptions::map)
      .def_rw("exclude", &GraftOptions::exclude)
      .def_rw("only", &GraftOptions::only)
      .def_rw("listed_only", &GraftOptions::listed_only)
      .def_rw("resize", &GraftOptions::resize)
      .def_rw("vocab", &GraftOptions::vocab)
      .def_rw("vocab_offset", &GraftOptions::vocab_offset)
      .def_rw("features", &GraftOptions::features)
      .def_rw("zero", &GraftOptions::zero)
      .def_rw("partition_strategy", &GraftOptions::partition_strategy)
      .def_rw("ftrl", &GraftOptions::ftrl)
      .def_rw("resume", &GraftOptions::resume)
      .def_rw("fill", &GraftOptions::fill)
      .def_rw("include_global_step", &GraftOptions::include_global_step)
      .def_rw("infer_edits", &GraftOptions::infer_edits)
      .def_rw("accept", &GraftOptions::accept)
      .def_rw("partial", &GraftOptions::partial)
      .def_rw("job", &GraftOptions::job);

  nb::class_<Graft>(module, "Graft")
      .def_static(
          "plan",
          [](const Checkpoint& source, const Checkpoint& target, const GraftOptions& options) {
            return Graft(source, target, options);
          },
          WithoutGil())
      .def_prop_ro("tensors", tensors_of)
      .def_prop_ro("changed", changed_names)
      .def_prop_ro("unused", &Graft::unused)
      .def_prop_ro("left_out", &Graft::left_out)
      .def_prop_ro("warnings", &Graft::warnings)
      .def_prop_ro("coverage", &Graft::coverage)
      .def_prop_ro("objection", &Graft::objection)
      .def("result", &Graft::result)
      .def("save_page", save_page, WithoutGil())
      .def("html",
           [](const Graft& self, const Origins& origins, const std::vector<std::string>& conditions,
              const std::vector<std::string>& notes) {
             return notebook_html(self, origins, conditions, notes);
           })
      .def("render", [](const Graft& self, bool json) {
        return self.render(json ? Rendering::json : Rendering::text);
      });
}

}  // namespace tensorgraft::python
