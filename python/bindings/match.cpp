#include "tensorgraft/match.h"

#include "bindings.h"
#include "output/document.h"
#include "render/notebook.h"

namespace tensorgraft::python {
namespace {

using PairRow = std::tuple<std::string, std::vector<std::string>, std::string, std::string>;

std::vector<PairRow> pairs_of(const Match& match) {
  std::vector<PairRow> rows;
  for (MatchedPair& pair : match.pairs()) {
    rows.emplace_back(std::move(pair.target), std::move(pair.sources), name_of(pair.op),
                      std::move(pair.evidence));
  }
  return rows;
}

Match infer(const Checkpoint& source, const Checkpoint& target, bool use_values,
            const JobOptions& job) {
  return {source, target, {{}, use_values, job}};
}

void save_rules(const Match& match, const std::string& path, bool force) {
  write_document(Path(path), force, true, [&] { return match.rules(); });
}

}  // namespace

void bind_match(nb::module_& module) {
  nb::class_<Match>(module, "Match")
      .def_static("infer", infer, WithoutGil())
      .def_prop_ro("pairs", pairs_of)
      .def_prop_ro("unmatched", &Match::unmatched)
      .def_prop_ro("unused", &Match::unused)
      .def_prop_ro("warnings", &Match::warnings)
      .def_prop_ro("rules", &Match::rules)
      .def_prop_ro("summary", &Match::summary)
      .def("json", [](const Match& self) { return self.render(Rendering::json); })
      .def("html", [](const Match& self) { return notebook_html(self); })
      .def("save", save_rules, WithoutGil());
}

}  // namespace tensorgraft::python
