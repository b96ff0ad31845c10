#include <cmath>

#include "bindings.h"
#include "render/notebook.h"
#include "render/report/report.h"
#include "tensorgraft/diff.h"
#include "tensorgraft/values.h"
#include "tensorgraft/verify.h"

namespace tensorgraft::python {
namespace {

/// As text, as JSON and as HTML.
using Renderings = std::tuple<std::string, std::string, std::string>;
/// The fields of tensorgraft.Statistics.
using StatisticsRow =
    std::tuple<std::optional<double>, std::optional<double>, std::optional<double>,
               std::optional<double>, std::uint64_t, std::uint64_t, std::uint64_t>;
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

std::string stats_html(const std::vector<std::pair<std::string, StatisticsRow>>& rows) {
  std::vector<NamedStatistics> statistics;
  for (const auto& [name, row] : rows) {
    const auto& [min, max, mean, deviation, nan, inf, zeros] = row;
    statistics.emplace_back(name,
                            Statistics{min.value_or(NAN), max.value_or(NAN), mean.value_or(NAN),
                                       deviation.value_or(NAN), nan, inf, zeros});
  }
  return notebook_html(std::move(statistics));
}

Renderings diff_of(const Checkpoint& a, const Checkpoint& b, double atol, double rtol,
                   const JobOptions& job) {
  const Diff result = diff(a, b, {atol, rtol, job});
  return {result.render(Rendering::text), result.render(Rendering::json), notebook_html(result)};
}

Renderings verify_paths(const std::vector<std::string>& paths, bool values, const JobOptions& job) {
  const std::vector<tensorgraft::Verification> results = verify(paths, {values, job});
  return {render_verifications(results, Rendering::text),
          render_verifications(results, Rendering::json), notebook_html(results)};
}

std::pair<Checkpoint, std::vector<Problem>> salvage_of(const std::string& path,
                                                       const JobOptions& job) {
  const Salvage result = salvage(path, job);
  std::vector<Problem> problems;
  for (const Error& error : result.problems)
    problems.emplace_back(error.file(), error.tensor(), error.cause());
  return {result.checkpoint, problems};
}

Checkpoint average_of(const std::vector<Checkpoint>& inputs, const std::vector<double>& weights) {
  return average(inputs, weights);
}

void write_report(const Checkpoint& checkpoint, const std::optional<Checkpoint>& other,
                  const std::string& path, bool force, const JobOptions& job) {
  save_report(checkpoint, other, Path(path), force, /*sync=*/true, job);
}

}  // namespace

void bind_inspect(nb::module_& module) {
  module.def("show", show, WithoutGil());
  module.def("stats", stats, WithoutGil());
  module.def("stats_html", stats_html);
  module.def("diff", diff_of, WithoutGil());
  module.def("verify_paths", verify_paths, WithoutGil());
  module.def("salvage", salvage_of, WithoutGil());
  module.def("average", average_of, WithoutGil());
  module.def("report", write_report, nb::arg("checkpoint"), nb::arg("other").none(),
             nb::arg("path"), nb::arg("force"), nb::arg("job"), WithoutGil());
}

}  // namespace tensorgraft::python
