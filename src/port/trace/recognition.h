#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "port/trace/trace.h"

// Finding the port's activations among the reference's.

namespace tensorgraft::porting {

/// The reference's nodes that hold the values of one activation of the port.
struct Sighting {
  /// Several nodes may hold the same values. Empty if none agrees.
  std::map<std::size_t, Agreement> nodes;

  explicit operator bool() const { return !nodes.empty(); }
  bool has(std::size_t node) const { return nodes.contains(node); }
  /// A node in the same layout, if there is one, with the least error.
  const std::pair<const std::size_t, Agreement>& closest() const;
};

/// The reference's nodes that agree with `port` as it lies or, failing that, in another layout.
/// That search is slow, so it takes only the likely nodes that are nearest to the node `near`.
Sighting recognise(const Trace& reference, const Activation& port, double tolerance,
                   std::size_t near);

struct OutputError {
  /// The largest among the outputs that both models have. Infinite unless they are comparable.
  double error = 0;
  /// The positions of the port's outputs that are further off than the tolerance.
  std::vector<std::size_t> wrong{};
  bool are_comparable = false;
  bool have_same_sizes = false;
};

/// Outputs pair by their sizes and values. One model may have more than the other, but not both
/// some of their own.
OutputError compare_outputs(std::span<const Activation> reference, std::span<const Activation> port,
                            double tolerance);

std::vector<Activation> outputs_of(const Trace& trace);

}  // namespace tensorgraft::porting
