#include "port/compare/alignment.h"

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <tuple>

namespace tensorgraft::porting {
namespace {

/// The tensors within a site of several operations, such as a product before its bias is added.
std::set<std::size_t> unfinished_origins(const Run& run) {
  std::set<std::size_t> origins;
  for (const Operation& operation : run.trace.operations)
    origins.insert(run.trace.nodes[operation.output].origin);
  for (const Site& site : run.sites.all()) origins.erase(run.trace.nodes[site.output].origin);
  return origins;
}

}  // namespace

Alignment::Alignment(const Run& reference_run, const Run& port_run, const Tolerance& tolerance)
    : reference(reference_run), port(port_run) {
  const std::array unfinished{unfinished_origins(reference), unfinished_origins(port)};
  const std::vector<std::size_t> depths = port.trace.depths();
  std::size_t near = 0;
  for (std::size_t node = 0; node < port.trace.nodes.size(); ++node) {
    tolerances_.push_back(tolerance.at(depths[node]));
    sightings_.push_back(recognise(reference.trace, port.trace.at(node), tolerances_.back(), near));
    // Otherwise a layer that has lost its bias would pass for right.
    if (!unfinished[1].contains(port.trace.nodes[node].origin)) {
      std::erase_if(sightings_.back().nodes, [&](const auto& one) {
        return unfinished[0].contains(reference.trace.nodes[one.first].origin);
      });
    }
    if (sightings_.back()) near = sightings_.back().closest().first;
  }
}

double Alignment::error_of(std::size_t reference_node, std::size_t node) const {
  const auto found = sightings_[node].nodes.find(reference_node);
  if (found != sightings_[node].nodes.end()) return found->second.error;
  const Activation& wanted = reference.trace.at(reference_node);
  const Activation& got = port.trace.at(node);
  return wanted.values.size() == got.values.size() ? closest_by_shape(wanted, got).error
                                                   : std::numeric_limits<double>::infinity();
}

std::vector<const Site*> Alignment::readers_of(const Site& site) const {
  std::vector<const Site*> readers;
  for (const Site& other : reference.sites.all()) {
    if (sightings_[site.input].has(other.input) && other.mixes() == site.mixes())
      readers.push_back(&other);
  }
  return readers;
}

const Site* Alignment::counterpart_of(const Site& site) const {
  std::vector<const Site*> readers = readers_of(site);
  std::erase_if(readers, [&](const Site* other) {
    return reference.trace.at(other->output).values.size() !=
           port.trace.at(site.output).values.size();
  });
  // Unrelated outputs are all about as far off, and then the name may tell.
  const auto distance = [&](const Site* other) {
    return std::tuple(std::min(error_of(other->output, site.output), 0.9),
                      other->module != site.module,
                      other->main().layer->own_concepts != site.main().layer->own_concepts);
  };
  return readers.empty() ? nullptr : std::ranges::min(readers, {}, distance);
}

bool Alignment::is_rearranged(const Site& site) const {
  std::vector<Features> known;
  bool has_reason = !site.head_sizes.empty() && site.kind == Operation::Kind::dense;
  for (const Site* other : readers_of(site)) {
    known.push_back(other->features_in(reference.trace.at(other->output)));
    has_reason |= other->kind != site.kind;
    has_reason |= !other->head_sizes.empty() && other->kind == Operation::Kind::dense;
  }
  // A plain layer has no reason to order its outputs in a way that has no name.
  return site.mixes() && (has_reason || known.size() > 1 || counterpart_of(site) == nullptr) &&
         has_same_features(known, site.features_in(port.trace.at(site.output)),
                           tolerances_[site.output]);
}

const Call* Alignment::counterpart_of(const Call& call) const {
  const Call* best = nullptr;
  std::tuple<bool, double, bool, std::size_t> least;
  // Two modules side by side may take one input, and then their layers tell them apart.
  std::vector<const Site*> alike;
  for (const Site* site : port.sites.within(call)) {
    if (!site->mixes() || sightings_[call.output]) continue;
    for (const Site* other : readers_of(*site)) {
      const Features known = other->features_in(reference.trace.at(other->output));
      const Features own = site->features_in(port.trace.at(site->output));
      if (has_same_features({&known, 1}, own, tolerances_[site->output]) ||
          has_same_features({&own, 1}, known, tolerances_[site->output]))
        alike.push_back(other);
    }
    if (!alike.empty()) break;
  }
  for (const Call& other : reference.trace.calls) {
    if (!call.input || !other.input || !sightings_[*call.input].has(*other.input) ||
        call.has_weights() != other.has_weights() ||
        reference.trace.at(other.output).values.size() != port.trace.at(call.output).values.size())
      continue;
    const std::size_t own = call.end_operation - call.first_operation;
    const std::size_t its = other.end_operation - other.first_operation;
    const double error = error_of(other.output, call.output);
    const bool is_unrelated = !sightings_[call.output].has(other.output) &&
                              std::ranges::none_of(alike, [&](const Site* site) {
                                return other.holds(site->last_operation);
                              });
    const std::tuple distance{is_unrelated,
                              sightings_[call.output].has(other.output) ? 0 : std::min(error, 0.9),
                              other.name != call.name, std::max(own, its) - std::min(own, its)};
    if (best == nullptr || distance < least) std::tie(best, least) = std::pair(&other, distance);
  }
  return best;
}

}  // namespace tensorgraft::porting
