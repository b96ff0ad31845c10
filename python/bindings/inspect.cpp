#include "bindings.h"
#include "io/document.h"
#include "tensorgraft/diff.h"
#include "tensorgraft/values.h"
#include "tensorgraft/verify.h"

namespace tensorgraft::python {
namespace {

/// As text, and as JSON.
using Renderings = std::pair<std::string, std::string>;
using Problem = std::tuple<std::string, std::optional<std::string>, std::string>;

std::string show(const Checkpoint& checkpoint, const std::string& name, const std::string& slice,
                 bool all, bool json, const JobOptions& job) {
  return render_values(checkpoint, name, json ? Rendering::json : Rendering::text, {slice, all},
                       job);
}

std::string stats(const Checkpoint& checkpoint, const std::vector<std::string>& globs,
                  const JobOptions& job) {
  return render_statistics(checkpoint, Rendering::json, globs, job);
}

Renderings compare(const Checkpoint& a, const Checkpoint& b, double atol, double rtol,
                   const JobOptions& job) {
  const Diff result = diff(a, b, {atol, rtol, job});
  return {result.render(Rendering::text), result.render(Rendering::json)};
}

Renderings verify_paths(const std::vector<std::string>& paths, bool values, const JobOptions& job) {
  const std::vector<tensorgraft::Verification> results = verify(paths, {values, job});
  return {render_verifications(results, Rendering::text),
          render_verifications(results, Rendering::json)};
}

std::pair<Checkpoint, std::vector<Problem>> rescue(const std::string& path, const JobOptions& job) {
  const Salvage result = salvage(path, job);
  std::vector<Problem> problems;
  for (const Error& error : result.problems)
    problems.emplace_back(error.file(), error.tensor(), error.cause());
  return {result.checkpoint, problems};
}

Checkpoint mean(const std::vector<Checkpoint>& inputs, const std::vector<double>& weights) {
  return average(inputs, weights);
}

void report(const Checkpoint& checkpoint, const std::optional<Checkpoint>& other,
            const std::string& path, bool force, const JobOptions& job) {
  write_document(Path(path), force, true, [&] { return render_report(checkpoint, other, job); });
}

}  // namespace

void bind_inspect(nb::module_& module) {
  module.def("show", show, WithoutGil());
  module.def("stats", stats, WithoutGil());
  module.def("diff", compare, WithoutGil());
  module.def("verify_paths", verify_paths, WithoutGil());
  module.def("salvage", rescue, WithoutGil());
  module.def("average", mean, WithoutGil());
  module.def("report", report, nb::arg("checkpoint"), nb::arg("other").none(), nb::arg("path"),
             nb::arg("force"), nb::arg("job"), WithoutGil());
}

}  // namespace tensorgraft::python
