#include "port/port.h"

#include <nanobind/ndarray.h>

#include "bindings.h"
#include "output/document.h"
#include "port/saved_form.h"
#include "render/notebook.h"
#include "render/porting.h"

namespace tensorgraft::python {
namespace {

using porting::Activation;
using porting::ComparedLayer;
using porting::Comparison;
using porting::Operation;
using porting::Port;
using porting::Trace;

using Floats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using LayerRow = std::tuple<std::string, std::string, double, std::string, std::string>;
using OperandRow = std::tuple<std::string, std::optional<matching::Leaf>, bool>;

Activation activation_of(const Floats& array) {
  return {Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
          {array.data(), array.data() + array.size()}};
}

/// Calls the methods of a tensorgraft._running.runner.Runner. The GIL stays held, since nearly all
/// of the time is Python's.
class PythonRunner final : public porting::Runner {
 public:
  explicit PythonRunner(nb::handle runner) : runner_(runner) {}

  Checkpoint weights() override { return nb::cast<Checkpoint>(runner_.attr("weights")); }

  void assign(std::span<const Entry> weights) override {
    std::vector<std::pair<std::string, Tensor>> tensors;
    for (const Entry& entry : weights) tensors.emplace_back(entry.name, entry.tensor);
    runner_.attr("assign")(tensors);
  }

  std::vector<std::string> parameters() override {
    return nb::cast<std::vector<std::string>>(runner_.attr("parameters")());
  }

  void reset() override { runner_.attr("reset")(); }

  bool has_input(std::size_t input) override {
    return nb::cast<bool>(runner_.attr("has_input")(input));
  }

  Trace record(std::size_t input, bool with_calls) override {
    const nb::object trace = runner_.attr("record")(input, with_calls);
    return std::move(nb::cast<Trace&>(trace));
  }

  std::vector<Activation> run(std::size_t input, const Observer& observer) override {
    const auto observe = [&](const Operation& operation, const Floats& values) {
      return observer(operation, activation_of(values));
    };
    std::vector<Activation> outputs;
    for (const nb::handle output :
         runner_.attr("run")(input, observer ? nb::cpp_function(observe) : nb::none()))
      outputs.push_back(activation_of(nb::cast<Floats>(output)));
    return outputs;
  }

 private:
  nb::handle runner_;
};

void bind_trace(nb::module_& module) {
  nb::enum_<Operation::Kind>(module, "OperationKind")
      .value("dense", Operation::Kind::dense)
      .value("convolution", Operation::Kind::convolution)
      .value("lookup", Operation::Kind::lookup)
      .value("norm", Operation::Kind::norm)
      .value("shift", Operation::Kind::shift)
      .value("recurrent", Operation::Kind::recurrent)
      .value("other", Operation::Kind::other);
  nb::enum_<matching::Leaf>(module, "Leaf")
      .value("weight", matching::Leaf::weight)
      .value("bias", matching::Leaf::bias)
      .value("mean", matching::Leaf::mean)
      .value("variance", matching::Leaf::variance);
  nb::class_<Operation>(module, "Operation")
      .def(
          "__init__",
          [](Operation* self, Operation::Kind kind, const std::string& name,
             const std::vector<OperandRow>& operands, std::optional<bool> inputs_first) {
            using enum matching::Orientation;
            new (self)
                Operation{kind,
                          name,
                          {},
                          !inputs_first ? unknown : (*inputs_first ? outputs_last : outputs_first)};
            for (const auto& [weight, leaf, is_buffer] : operands)
              self->operands.push_back({weight, leaf, is_buffer});
          },
          nb::arg("kind"), nb::arg("module"), nb::arg("operands"), nb::arg("inputs_first").none());
  nb::class_<Trace>(module, "Trace")
      .def(nb::init<>())
      .def("add_node",
           [](Trace& self, const Floats& values, std::vector<std::size_t> parents,
              std::size_t origin) {
             self.nodes.push_back({activation_of(values), std::move(parents), origin});
             return self.nodes.size() - 1;
           })
      .def("add_operation",
           [](Trace& self, Operation operation, std::size_t input, std::size_t output) {
             operation.input = input;
             operation.output = output;
             self.operations.push_back(std::move(operation));
           })
      .def("add_head_size",
           [](Trace& self, std::int64_t size) {
             if (!self.operations.empty()) self.operations.back().head_sizes.push_back(size);
           })
      .def(
          "add_call",
          [](Trace& self, const std::string& name, std::optional<std::size_t> input,
             std::size_t output, std::size_t first_operation) {
            self.calls.push_back({name, input, output, first_operation, self.operations.size()});
          },
          nb::arg("name"), nb::arg("input").none(), nb::arg("output"), nb::arg("first_operation"))
      .def("add_dtype",
           [](Trace& self, const std::string& name) { self.note_dtype(parse_dtype(name)); })
      .def_prop_ro("operations", [](const Trace& self) { return self.operations.size(); })
      .def_prop_ro("nodes", [](const Trace& self) { return self.nodes.size(); })
      .def_rw("outputs", &Trace::outputs);
}

std::vector<LayerRow> layers_of(const Comparison& self) {
  std::vector<LayerRow> rows;
  for (const ComparedLayer& layer : self.layers)
    rows.emplace_back(layer.port, layer.reference, layer.error, name_of(layer.status), layer.cause);
  return rows;
}

}  // namespace

void bind_port(nb::module_& module) {
  bind_trace(module);
  nb::class_<Comparison>(module, "Comparison")
      .def_ro("error", &Comparison::error)
      .def_ro("tolerance", &Comparison::tolerance)
      .def_ro("first", &Comparison::first)
      .def_prop_ro("layers", layers_of)
      .def("text", render_comparison)
      .def("html", [](const Comparison& self) { return notebook_html(self); })
      .def(
          "save_page",
          [](const Comparison& self, const std::string& path, bool force) {
            write_document(Path(path), force, true, [&] { return render_comparison_page(self); });
          },
          WithoutGil());
  nb::class_<Port>(module, "Port")
      .def_ro("objection", &Port::objection)
      .def_ro("has_rules", &Port::has_rules)
      .def_ro("errors", &Port::errors)
      .def_ro("exclude", &Port::exclude)
      .def_ro("accept", &Port::accept)
      .def_ro("kept", &Port::kept)
      .def_ro("untested", &Port::untested)
      .def_ro("unused", &Port::unused)
      .def_ro("trials", &Port::trials)
      .def_prop_ro("comparison", [](const Port& self) { return self.comparison; })
      .def(
          "serve_saved_form",
          [](Port& self, const Checkpoint& live, Checkpoint saved,
             std::map<std::string, std::string> live_names) {
            porting::serve_saved_form(self, live, {std::move(saved), std::move(live_names)});
          },
          WithoutGil())
      .def("rules", render_port_rules)
      .def("text", render_port)
      .def("html", [](const Port& self) { return notebook_html(self); })
      .def(
          "save",
          [](const Port& self, const std::string& path, bool force) {
            write_document(Path(path), force, true, [&] { return render_port_rules(self); });
          },
          WithoutGil());
  module.def(
      "compare",
      [](nb::handle reference, nb::handle port, std::optional<double> tolerance) {
        std::array runners{PythonRunner(reference), PythonRunner(port)};
        return porting::compare(runners[0], runners[1], runners[1].weights(), 0, tolerance);
      },
      nb::arg("reference"), nb::arg("port"), nb::arg("tolerance").none());
  module.def(
      "port",
      [](nb::handle reference, nb::handle model, std::optional<double> tolerance) {
        std::array runners{PythonRunner(reference), PythonRunner(model)};
        return porting::port(runners[0], runners[1], tolerance);
      },
      nb::arg("reference"), nb::arg("model"), nb::arg("tolerance").none());
}

}  // namespace tensorgraft::python
