// The extension tensorgraft._core. The package around it has the public API.

#include <chrono>

#include "base/units.h"
#include "bindings.h"
#include "render/problems.h"
#include "tensorgraft/error.h"

namespace tensorgraft::python {
namespace {

using Clock = std::chrono::steady_clock;

/// Taking the GIL may mean waiting for another thread, which a short call should not have to.
constexpr auto signal_delay = std::chrono::milliseconds(20);

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    try {
      const nb::object raised =
          nb::module_::import_("tensorgraft.errors")
              .attr("_from_core")(std::string(error.what()), error_json(error));
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    } catch (nb::python_error& failure) {
      failure.restore();
    }
  }
}

JobOptions make_job(unsigned threads, std::optional<std::uint64_t> max_memory,
                    const nb::object& progress) {
  JobOptions job;
  job.threads = threads;
  job.max_memory = max_memory.value_or(job.max_memory);
  const auto callback = progress.is_none() ? nullptr : shared(progress);
  job.on_progress = [callback, quiet_until = Clock::now() + signal_delay](const Progress& now) {
    if (!callback && Clock::now() < quiet_until) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (callback) (*callback)(now.done_bytes, now.total_bytes);
  };
  return job;
}

}  // namespace

std::shared_ptr<const nb::object> shared(nb::object object) {
  return {new nb::object(std::move(object)), [](const nb::object* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

nb::tuple tuple_of(const Shape& shape) {
  nb::tuple_builder tuple(shape.size());
  for (const std::int64_t size : shape) tuple.put(size);
  return tuple.commit();
}

void bind_jobs(nb::module_& module) {
  nb::enum_<ErrorKind> kinds(module, "ErrorKind");
  for (int number = 0; number <= static_cast<int>(ErrorKind::internal); ++number) {
    const auto kind = static_cast<ErrorKind>(number);
    kinds.value(name_of(kind), kind);
  }
  nb::register_exception_translator(translate);

  nb::class_<JobOptions>(module, "Job");  // NOLINT(bugprone-unused-raii): making it registers it.
  module.def("job", make_job, nb::arg("threads"), nb::arg("max_memory").none(),
             nb::arg("progress").none());
  module.def("parse_size", [](const std::string& text) { return parse_size(text); });
}

}  // namespace tensorgraft::python

NB_MODULE(_core, module) {
  namespace python = tensorgraft::python;
  // A program may well hold objects at exit, and nanobind would report those as leaks.
  nanobind::set_leak_warnings(false);
  module.attr("version") = TENSORGRAFT_VERSION;
  python::bind_jobs(module);
  python::bind_tensors(module);
  python::bind_checkpoints(module);
  python::bind_graft(module);
  python::bind_targets(module);
  python::bind_match(module);
  python::bind_port(module);
  python::bind_clusters(module);
  python::bind_selection(module);
  python::bind_embeddings(module);
  python::bind_embedding_reader(module);
  python::bind_inspect(module);
  python::bind_compat(module);
  python::bind_stores(module);
}
