#include "port/trace/recognition.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <tuple>

namespace tensorgraft::porting {
namespace {

/// Code that generates text may return only the last position: [batch, 1, n] or [batch, n].
std::optional<Activation> last_position(const Activation& all, const Activation& last) {
  if (all.shape.size() != 3 || all.values.empty()) return std::nullopt;
  const std::int64_t batch = all.shape[0];
  const std::int64_t width = all.width();
  if (last.shape != Shape{batch, 1, width} && last.shape != Shape{batch, width})
    return std::nullopt;
  std::vector<float> values;
  for (std::int64_t row = 1; row <= batch; ++row) {
    const auto end = all.values.begin() + (row * all.shape[1] * width);
    values.insert(values.end(), end - width, end);
  }
  return Activation(last.shape, std::move(values));
}

std::optional<double> error_at_last_position(const Activation& reference, const Activation& port) {
  if (const auto last = last_position(reference, port)) return error_between(*last, port);
  if (const auto last = last_position(port, reference)) return error_between(reference, *last);
  return std::nullopt;
}

}  // namespace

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
  OutputError result;
  std::vector<std::tuple<double, std::size_t, std::size_t>> pairs;
  for (std::size_t a = 0; a < reference.size(); ++a) {
    for (std::size_t b = 0; b < port.size(); ++b) {
      if (reference[a].values.size() == port[b].values.size() && !port[b].values.empty())
        pairs.emplace_back(error_in_shape(reference[a], port[b]), a, b);
    }
  }
  result.have_same_sizes = !pairs.empty();
  if (pairs.empty() && !reference.empty() && !port.empty()) {
    if (const auto error = error_at_last_position(reference[0], port[0]))
      pairs.emplace_back(*error, 0, 0);
  }
  std::ranges::sort(pairs);
  std::array is_paired{std::vector<bool>(reference.size()), std::vector<bool>(port.size())};
  for (const auto& [error, a, b] : pairs) {
    if (is_paired[0][a] || is_paired[1][b]) continue;
    is_paired[0][a] = is_paired[1][b] = true;
    result.error = error;
    if (error > tolerance) result.wrong.push_back(b);
  }
  result.are_comparable = !pairs.empty() && std::ranges::any_of(is_paired, [](const auto& side) {
    return std::ranges::count(side, false) == 0;
  });
  if (!result.are_comparable) return {std::numeric_limits<double>::infinity()};
  return result;
}

std::vector<Activation> outputs_of(const Trace& trace) {
  std::vector<Activation> outputs;
  for (const std::size_t node : trace.outputs) outputs.push_back(trace.at(node));
  return outputs;
}

}  // namespace tensorgraft::porting
