#pragma once

#include <optional>
#include <string>
#include <vector>

#include "port/compare/comparison.h"

namespace tensorgraft::porting {

struct Port {
  /// Why it is not proved, for people. Empty if it is.
  std::string objection{};
  /// Of the outputs: for the given input, and then for one that the search did not use.
  std::vector<double> errors{};
  double tolerance = 0;
  /// Whether the rules are proved for other weights too. If not, there are none.
  bool has_rules = false;
  /// The lines of a rules file.
  std::string rules{};
  std::size_t rule_count = 0;
  /// The options that graft needs beside those.
  std::vector<std::string> exclude{};
  std::vector<std::string> accept{};

  std::size_t filled = 0;
  /// The model's tensors that have no source.
  std::vector<std::string> kept{};
  /// The model's tensors that have a source, but that no run used.
  std::vector<std::string> untested{};
  /// The reference's tensors that are the source of none.
  std::vector<std::string> unused{};

  /// How many of the model's layers got the reference's activations, and how many it has.
  std::size_t reached = 0;
  std::size_t layers = 0;
  std::size_t trials = 0;
  /// The weights on the way there for which the reference has nothing.
  std::vector<std::string> sourceless{};
  /// For the best trial, if its outputs do not agree.
  std::optional<Comparison> comparison{};

  bool ok() const { return objection.empty(); }
};

/// Finds the weights that make `model` compute what `reference` does. The model then holds the best
/// that were found, and the caller keeps them only if the result is ok.
Port port(Runner& reference, Runner& model, std::optional<double> tolerance);

}  // namespace tensorgraft::porting
