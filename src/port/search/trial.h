#pragma once

#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "port/search/layouts.h"
#include "port/search/loader.h"
#include "port/search/pairings.h"

// One run of the port, which fills each layer just before it is used.

namespace tensorgraft::porting {

enum class Topic : std::uint8_t { pairing, transposition, layout, inputs, offset, horizon };
using DecisionKey = std::pair<const Site*, Topic>;
/// The labels of the options that a trial takes in place of its own first choice.
using Deviations = std::map<DecisionKey, std::uint64_t>;

struct Decision {
  DecisionKey key;
  std::shared_ptr<const std::vector<Option>> options;
  std::size_t taken;
};

/// A trace with the same nodes, of which only the standardised inputs of vectors have values.
Trace standardised_inputs(const Sites& sites, const Trace& trace);

/// What all trials of one search share.
struct Problem {
  Runner& port;
  std::size_t input;
  /// The reference's run, and a run of the port with any weights.
  Sides<const Trace*> traces;
  Sites& sources;
  Sites& targets;
  Pairings& pairings;
  Loader& loader;
  Tolerance tolerance;

  /// Of the reference's nodes, those that its norms read. One model's weight may meet a tensor
  /// before it is normalised, and the other's afterwards.
  Trace standardised = standardised_inputs(sources, *traces[0]);

  struct Layouts {
    std::vector<Layout> layouts;
    std::shared_ptr<const std::vector<Option>> options;
  };
  std::map<LayoutQuestion, Layouts> layouts{};
  /// The forms of the sites for whose input the closest option is known.
  std::set<std::uint64_t> refined{};
};

struct Outcome {
  Deviations deviations;
  std::vector<Decision> decisions{};
  Links links{};
  /// The sites that it came to, and whether the reference had their inputs.
  std::vector<std::pair<const Site*, bool>> visits{};
  /// How many of the reference's activations it has reproduced.
  std::size_t score = 0;
  /// For the mixing sites whose input the reference lacks: how far that is from the nearest that it
  /// has, whatever the scale. It is 0 for equal values, and about 1.4 for unrelated ones.
  std::vector<std::pair<const Site*, double>> distances{};
  /// In 16 bits, rounding may hide a wrong option from the tolerance. So the search looks for the
  /// closest option at the first inexact input of each form of site. This is that site, or null.
  const Site* inexact = nullptr;
  std::uint64_t inexact_form = 0;
  double error = 0;
  bool has_outputs = false;
  bool agrees = false;
  /// About as many as the weights that it has used.
  double work = 0;
};

/// Ends soon after the port stops reproducing the reference's activations. After an inexact input
/// it ends once it has the wanted score.
Outcome run_trial(Problem& problem, Deviations deviations, std::size_t wanted_score);

}  // namespace tensorgraft::porting
