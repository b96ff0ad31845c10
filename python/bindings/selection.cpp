#include "bindings.h"
#include "tensorgraft/embedding_tables.h"

namespace tensorgraft::python {

void bind_selection(nb::module_& module) {
  using embeddings::Selection;
  nb::class_<Selection>(module, "Selection")
      .def(nb::init<>())
      .def_rw("tables", &Selection::tables)
      .def_rw("strategies", &Selection::strategies)
      .def_rw("dense", &Selection::dense);
}

}  // namespace tensorgraft::python
