#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "port/search/chooser.h"
#include "port/search/layouts.h"
#include "port/search/loader.h"
#include "port/search/pairings.h"

// One run of the port, which fills each layer just before it is used.

namespace tensorgraft::porting {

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
  struct Visit {
    const Site* site;
    /// Whether the reference has the site's input.
    bool is_right;
  };
  struct Distance {
    const Site* site;
    /// Whatever the scale, it is 0 for equal values, and about 1.4 for unrelated ones.
    double value;
  };

  Deviations deviations;
  std::vector<Decision> decisions{};
  Links links{};
  /// The sites that the trial came to, in order.
  std::vector<Visit> visits{};
  /// How many of the reference's activations it has reproduced.
  std::size_t score = 0;
  /// For the mixing sites whose input the reference lacks: how far that is from the nearest that
  /// the reference has.
  std::vector<Distance> distances{};
  /// In 16 bits, rounding may hide a wrong option from the tolerance. So the search looks for the
  /// closest option at the first inexact input of each form of site. This is that site, or null.
  const Site* inexact = nullptr;
  std::uint64_t inexact_form = 0;
  double error = 0;
  bool has_outputs = false;
  bool agrees = false;
  /// The trial's cost, in about the number of weights that it has multiplied by.
  double work = 0;
};

/// Ends soon after the port stops reproducing the reference's activations. After an inexact input
/// it ends once it has the wanted score.
Outcome run_trial(Problem& problem, Deviations deviations, std::size_t wanted_score);

}  // namespace tensorgraft::porting
