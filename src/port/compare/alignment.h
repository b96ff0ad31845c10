#pragma once

#include <optional>
#include <vector>

#include "match/pairing/pair.h"
#include "port/trace/recognition.h"
#include "port/trace/sites.h"

// Which parts of two runs correspond, by their values alone.

namespace tensorgraft::porting {

/// A model, and one run of it.
struct Run {
  Run(Checkpoint checkpoint, Trace recorded)
      : weights(std::move(checkpoint)),
        trace(std::move(recorded)),
        model(weights),
        sites(model, trace) {}

  Checkpoint weights;
  Trace trace;
  matching::Model model;
  Sites sites;
};

class Alignment {
 public:
  Alignment(const Run& reference_run, const Run& port_run, const Tolerance& tolerance);

  const Sighting& sighting(std::size_t node) const { return sightings_[node]; }
  double tolerance_at(std::size_t node) const { return tolerances_[node]; }

  /// The reference's sites that read the same input as the port's `site`, and are of its kind.
  std::vector<const Site*> readers_of(const Site& site) const;
  /// Of those, the one whose output is closest among those of its size. May be null.
  const Site* counterpart_of(const Site& site) const;
  /// Whether the site makes what those do, though it fuses or orders that in its own way.
  bool is_rearranged(const Site& site) const;

  /// The reference's call that takes the same input and returns the closest output. May be null.
  const Call* counterpart_of(const Call& call) const;

  /// The error of a node of the port against one of the reference. Infinite for other sizes.
  double error_of(std::size_t reference_node, std::size_t node) const;

  const Run& reference;
  const Run& port;

 private:
  std::vector<Sighting> sightings_;
  std::vector<double> tolerances_;
};

}  // namespace tensorgraft::porting
