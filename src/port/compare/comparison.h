#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "port/trace/trace.h"

namespace tensorgraft::porting {

/// A module of the port, and the one of the reference that does the same work. The model itself has
/// the empty name.
struct ComparedLayer {
  enum class Status : std::uint8_t { same, other_layout, differs };

  std::string port;
  std::string reference;
  /// Of its output, as a share of the reference's.
  double error = 0;
  Status status = Status::same;
  /// Only for the first layer that goes wrong.
  std::string cause{};
};

struct Comparison {
  /// Of the models' outputs. Infinite if they have none of one size.
  double error = 0;
  double tolerance = 0;
  /// In the order in which the port's return.
  std::vector<ComparedLayer> layers{};
  /// The position in `layers` of the first that goes wrong. Empty if the outputs agree.
  std::optional<std::size_t> first{};

  bool ok() const { return !first; }
};

/// Runs both models. `weights` are the port's, as they are now.
Comparison compare(Runner& reference, Runner& port, const Checkpoint& weights, std::size_t input,
                   std::optional<double> tolerance);

/// The tolerance for two runs. Throws invalid_argument unless the reference's outputs can judge.
Tolerance tolerance_for(const Trace& reference, const Trace& port, std::optional<double> given);

}  // namespace tensorgraft::porting
