#include "port/compare/comparison.h"

#include <algorithm>
#include <cmath>

#include "base/box.h"
#include "base/errors.h"
#include "base/text.h"
#include "port/compare/causes.h"
#include "port/compare/fault.h"

namespace tensorgraft::porting {
namespace {

using Status = ComparedLayer::Status;

/// Gives each call of the port its row, in order.
class Rows {
 public:
  explicit Rows(const Alignment& alignment)
      : alignment_(alignment), calls_(alignment.reference.trace.calls) {}

  /// Before a fault, a call that has no counterpart by its values has no row.
  std::optional<ComparedLayer> of(const Call& call, bool is_after_fault) {
    const std::size_t node = call.output;
    const Sighting& seen = alignment_.sighting(node);
    const Call* other = alignment_.counterpart_of(call);
    if (seen && (other == nullptr || !seen.has(other->output))) other = maker_of(seen, call);
    if (!seen && !is_after_fault) return rearranged(call);
    if (!seen && other == nullptr) other = next_like(call);
    if (other == nullptr) return std::nullopt;
    next_ = other - calls_.data() + 1;
    const double error = alignment_.error_of(other->output, node);
    const bool is_plain = seen && seen.nodes.at(other->output).is_plain();
    return {{call.name, other->name, error,
             !seen ? Status::differs : (is_plain ? Status::same : Status::other_layout)}};
  }

 private:
  const Call* maker_of(const Sighting& seen, const Call& call) const {
    const auto found = std::ranges::find_if(calls_, [&](const Call& other) {
      return seen.has(other.output) && other.has_weights() == call.has_weights();
    });
    return found != calls_.end() ? &*found : nullptr;
  }

  std::optional<ComparedLayer> rearranged(const Call& call) const {
    for (const Site& site : alignment_.port.sites.all()) {
      if (site.output != call.output || site.module != call.name || !alignment_.is_rearranged(site))
        continue;
      std::vector<std::string> names;
      for (const Site* reader : alignment_.readers_of(site)) {
        // The others are shown by the last part of their names.
        names.push_back(names.empty() ? reader->module
                                      : reader->module.substr(leaf_start(reader->module)));
      }
      return {{call.name, joined(names, ", "), std::nan(""), Status::other_layout}};
    }
    return std::nullopt;
  }

  /// Once values no longer agree: among the next few calls of its size and kind, the one of its
  /// name, or else the closest that is related at all.
  const Call* next_like(const Call& call) const {
    constexpr std::size_t most_tried = 12;
    constexpr double unrelated = 0.9;
    const Call* best = nullptr;
    double least = 0;
    std::size_t tried = 0;
    // Modules of three or more operations all count as alike.
    const auto size_class = [](const Call& one) {
      return std::min<std::size_t>(one.end_operation - one.first_operation, 3);
    };
    for (std::size_t at = next_; at < calls_.size() && tried < most_tried; ++at) {
      const Call& other = calls_[at];
      if (size_class(other) != size_class(call)) continue;
      ++tried;
      const double error = alignment_.error_of(other.output, call.output);
      if (other.name == call.name && std::isfinite(error)) return &other;
      if (error < (best == nullptr ? unrelated : least / 2))
        std::tie(best, least) = std::pair(&other, error);
    }
    return best;
  }

  const Alignment& alignment_;
  const std::vector<Call>& calls_;
  std::size_t next_ = 0;
};

std::string shapes_of(const Trace& trace) {
  std::vector<std::string> shapes;
  for (const std::size_t node : trace.outputs) shapes.push_back(to_string(trace.at(node).shape));
  return shapes.empty() ? "no tensor" : joined(shapes, " and ");
}

/// Adds a row for each call of the port that has one, and the fault among them where it lies.
void add_layers(const Alignment& alignment, const std::optional<Fault>& fault, Comparison& result) {
  const std::vector<Call>& calls = alignment.port.trace.calls;
  Rows rows(alignment);
  for (const Call& call : calls) {
    const bool is_whole = &call == &calls.back();
    // The last layer of a module returns the same tensor as the module.
    const bool is_inner = fault && call.output == fault->node &&
                          std::any_of(&call + 1, &calls.back() + 1, [&](const Call& outer) {
                            return outer.output == call.output && outer.name == fault->layer.port;
                          });
    const bool is_reached = fault && (is_whole || (call.output >= fault->node && !is_inner));
    std::optional<ComparedLayer> row = rows.of(call, is_reached);
    if (is_whole) row = {"", "", result.error, fault ? Status::differs : Status::same};
    const bool is_fault = is_reached && !result.first && call.name == fault->layer.port;
    if (is_reached && !result.first) {
      result.first = result.layers.size();
      ComparedLayer& layer = result.layers.emplace_back(fault->layer);
      if (layer.reference.empty() && is_fault && row) layer.reference = row->reference;
      if (std::isnan(layer.error) && is_fault && row && row->status == Status::differs)
        layer.error = row->error;
    }
    if (row && !is_fault) result.layers.push_back(std::move(*row));
  }
}

/// `layers` start with the fault. If its values have no counterpart, its error shows in the next
/// layer whose values have one, or else in the outputs.
void fill_error_of_fault(std::span<ComparedLayer> layers, double error_of_outputs) {
  const auto measured = std::ranges::find_if(layers, [](const ComparedLayer& layer) {
    return layer.status == Status::differs && !std::isnan(layer.error);
  });
  layers[0].error = measured != layers.end() ? measured->error : error_of_outputs;
}

}  // namespace

Tolerance tolerance_for(const Trace& reference, const Trace& port, std::optional<double> given) {
  if (given && (std::isnan(*given) || *given < 0 || *given >= 1))
    throw invalid_argument(
        "the tolerance is a share of the outputs, so it must be from 0 to under 1");
  if (reference.outputs.empty() || port.outputs.empty())
    throw invalid_argument("the {} returns no tensor",
                           reference.outputs.empty() ? "reference" : "port");
  if (std::ranges::any_of(reference.outputs,
                          [&](std::size_t node) { return reference.at(node).has_nan; }))
    throw invalid_argument("the reference's outputs have NaN for these inputs");
  return {rounding_of(reference.coarsest) > rounding_of(port.coarsest) ? reference.coarsest
                                                                       : port.coarsest,
          given};
}

Comparison compare(Runner& reference, Runner& port, const Checkpoint& weights, std::size_t input,
                   std::optional<double> tolerance) {
  const Run wanted(reference.weights(), reference.record(input, true));
  const Run got(weights, port.record(input, true));
  const Tolerance allowed = tolerance_for(wanted.trace, got.trace, tolerance);
  Comparison result{.tolerance = allowed.at(got.trace.depths().back())};
  const OutputError outputs =
      compare_outputs(outputs_of(wanted.trace), outputs_of(got.trace), result.tolerance);
  result.error = outputs.error;

  const Alignment alignment(wanted, got, allowed);
  std::optional<Fault> fault;
  std::vector<std::size_t> wrong;
  for (const std::size_t output : outputs.wrong) wrong.push_back(got.trace.outputs[output]);
  if (!wrong.empty()) fault = find_fault(alignment, wrong);
  if (!outputs.are_comparable || (fault && fault->layer.port.empty() && !outputs.have_same_sizes)) {
    fault = {{"", "", outputs.error, Status::differs,
              formatted("the reference returns {}, and the port {}", shapes_of(wanted.trace),
                        shapes_of(got.trace))},
             got.trace.nodes.size()};
  }

  add_layers(alignment, fault, result);
  if (result.first)
    fill_error_of_fault(std::span(result.layers).subspan(*result.first), result.error);
  return result;
}

}  // namespace tensorgraft::porting
