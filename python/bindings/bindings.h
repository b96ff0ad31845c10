#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <string>

#include "tensorgraft/job.h"
#include "tensorgraft/shape.h"

/// Names and paths need not be UTF-8, so strings cross as os.fsdecode() would pass them. This takes
/// the place of nanobind/stl/string.h, which must not be included.
template <>
struct nanobind::detail::type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (PyUnicode_Check(source.ptr()) == 0) return false;
    const object bytes = steal(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape"));
    if (!bytes) {
      PyErr_Clear();
      return false;
    }
    value.assign(PyBytes_AsString(bytes.ptr()), PyBytes_Size(bytes.ptr()));
    return true;
  }

  static handle from_cpp(const std::string& text, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  }
};

namespace tensorgraft::python {

namespace nb = nanobind;

/// For a function that does I/O and touches no Python object.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// A reference that any thread may drop.
std::shared_ptr<const nb::object> shared(nb::object object);

nb::tuple tuple_of(const Shape& shape);

void bind_jobs(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_checkpoints(nb::module_& module);
void bind_graft(nb::module_& module);
void bind_targets(nb::module_& module);
void bind_match(nb::module_& module);
void bind_port(nb::module_& module);
void bind_selection(nb::module_& module);
void bind_embedding_reader(nb::module_& module);
void bind_embeddings(nb::module_& module);
void bind_inspect(nb::module_& module);
void bind_compat(nb::module_& module);
void bind_stores(nb::module_& module);
void bind_clusters(nb::module_& module);

}  // namespace tensorgraft::python
