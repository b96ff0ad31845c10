#pragma once

#include "bindings.h"
#include "engine/cluster.h"
#include "tensorgraft/error.h"

// For the core's calls into Python, from any thread.

namespace tensorgraft::python {

/// A TaskRunner in a class of its own, which nanobind can bind.
struct BoundTaskRunner {
  TaskRunner run;
};

/// Binds PlannedJob<Result>, whose `run` returns `convert(result)` to Python.
template <typename Result, typename Convert>
void bind_planned_job(nb::module_& module, const char* name, Convert convert) {
  using Job = PlannedJob<Result>;
  nb::class_<Job>(module, name)
      .def(
          "run",
          [=](const Job& self, const Cluster* cluster) { return convert(self.run(cluster)); },
          nb::arg("cluster").none(), WithoutGil())
      .def(
          "task_runner", [](const Job& self) { return BoundTaskRunner{self.task_runner()}; },
          WithoutGil());
}

/// Throws the Error that a tensorgraft.Error stands for, and returns for any other exception.
inline void throw_as_core_error(const nb::python_error& raised) {
  if (!raised.matches(nb::module_::import_("tensorgraft.errors").attr("Error"))) return;
  const nb::handle value = raised.value();
  const nb::object kind = nb::type<ErrorKind>().attr(value.attr("kind"));
  Error error(nb::cast<ErrorKind>(kind), nb::cast<std::string>(nb::str(value)));
  if (!value.attr("file").is_none()) error.in_file(nb::cast<std::string>(value.attr("file")));
  throw error;  // NOLINT(misc-throw-by-value-catch-by-reference)
}

/// Runs `body` with the GIL. The core can then add to its errors, and branch on their kinds.
template <typename Body>
auto in_python(const Body& body) {
  const nb::gil_scoped_acquire gil;
  try {
    return body();
  } catch (const nb::python_error& raised) {
    throw_as_core_error(raised);
    throw;
  }
}

/// The same for destructors: it drops any error, and does nothing once Python has shut down.
template <typename Body>
void in_python_if_possible(const Body& body) noexcept {
  try {
    if (nb::is_alive()) in_python(body);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace tensorgraft::python
