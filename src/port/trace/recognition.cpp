#include "port/trace/recognition.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace tensorgraft::porting {

const std::pair<const std::size_t, Agreement>& Sighting::closest() const {
  return *std::ranges::min_element(nodes, {}, [](const auto& node) {
    return std::pair(!node.second.is_plain(), node.second.error);
  });
}

Sighting recognise(const Trace& reference, const Activation& port, double tolerance,
                   std::size_t near) {
  constexpr std::size_t most_searched = 12;
  std::vector<std::size_t> likely;
  for (std::size_t node = 0; node < reference.nodes.size(); ++node) {
    if (may_agree(reference.at(node), port, tolerance)) likely.push_back(node);
  }
  Sighting found;
  for (const std::size_t node : likely) {
    const double error = error_between(reference.at(node), port);
    if (error <= tolerance) found.nodes[node] = {error};
  }
  std::ranges::sort(likely, {},
                    [&](std::size_t node) { return std::max(node, near) - std::min(node, near); });
  likely.resize(std::min(likely.size(), most_searched));
  const Activation* plain = found ? &reference.at(found.closest().first) : nullptr;
  for (const std::size_t node : likely) {
    // Two layouts of one tensor may be recorded, as before and after a flatten.
    const Activation& other = reference.at(node);
    if (found.has(node) || (plain != nullptr && !may_agree(other, *plain, Tolerance::finest)))
      continue;
    if (auto agreement = agreement_in_other_layout(other, port, tolerance))
      found.nodes[node] = std::move(*agreement);
  }
  return found;
}

OutputError compare_outputs(std::span<const Activation> reference, std::span<const Activation> port,
                            double tolerance) {
  std::vector<std::tuple<double, std::size_t, std::size_t>> pairs;
  for (std::size_t a = 0; a < reference.size(); ++a) {
    for (std::size_t b = 0; b < port.size(); ++b) {
      if (reference[a].values.size() != port[b].values.size() || port[b].values.empty()) continue;
      // Equal shapes have one meaning, so only others may have their axes in another order.
      pairs.emplace_back(reference[a].shape == port[b].shape
                             ? error_between(reference[a], port[b])
                             : closest_by_shape(reference[a], port[b]).error,
                         a, b);
    }
  }
  std::ranges::sort(pairs);
  OutputError result{pairs.empty() ? std::numeric_limits<double>::infinity() : 0};
  result.are_comparable = !pairs.empty();
  std::vector<bool> is_paired(reference.size() + port.size());
  for (const auto& [error, a, b] : pairs) {
    if (is_paired[a] || is_paired[reference.size() + b]) continue;
    is_paired[a] = is_paired[reference.size() + b] = true;
    result.error = error;
    if (error > tolerance) result.wrong.push_back(b);
  }
  return result;
}

std::vector<Activation> outputs_of(const Trace& trace) {
  std::vector<Activation> outputs;
  for (const std::size_t node : trace.outputs) outputs.push_back(trace.at(node));
  return outputs;
}

}  // namespace tensorgraft::porting
