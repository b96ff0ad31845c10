#include "bindings.h"
#include "tensorgraft/embedding_tables.h"

namespace tensorgraft::python {

void bind_selection(nb::module_& module) {
  using embeddings::Selection;
  nb::class_<Selection>(module, "Selection")
      .def(nb::init<>())
      .def_rw("tables", &Selection::tables)
      .def_rw("strategies", &Selection::strategies)
      .def_rw("dense", &Selection::dense)
      .def_rw("vocabulary_offsets", &Selection::vocabulary_offsets)
      .def("add_vocabulary",
           [](Selection& self, std::string glob, std::string path, std::vector<std::string> tokens,
              std::vector<std::int64_t> ids) {
             self.vocabularies.push_back(
                 {std::move(glob), std::move(path), std::move(tokens), std::move(ids)});
           })
      .def("cast_side_tables",
           [](Selection& self, const std::string& dtype) {
             self.cast_side_tables = parse_dtype(dtype);
           })
      .def("add_side_table", [](Selection& self, std::string glob, std::string fields) {
        self.side_tables.push_back({std::move(glob), std::move(fields)});
      });
}

}  // namespace tensorgraft::python
