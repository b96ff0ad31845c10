#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "match/layout/link.h"
#include "match/pairing/pair.h"
#include "port/search/option.h"
#include "port/trace/recognition.h"
#include "port/trace/sites.h"

// The sources that one layer of the port may have.

namespace tensorgraft::porting {

using matching::Link;
using matching::Links;
using matching::Sides;

/// Sources and targets, of which one side has a single site. With neither, the target stays as it
/// is.
struct Pairing : Option {
  std::vector<const Site*> sources{};
  std::vector<const Site*> targets{};
  /// Where the links are known already, as for a stack of experts. Their layout is not asked for.
  Links links{};
  /// Where the shapes alone do not give the recipe of the weight.
  std::optional<matching::Recipe> of_weight{};
};

/// A transform whose evidence is that the search has run it.
std::shared_ptr<const matching::Transform> shown_by_running(matching::Recipe recipe);

/// What a trial knows when it comes to a site.
struct Arrival {
  const Site& target;
  /// The target's input among the reference's activations.
  const Sighting& input;
  /// Whether each site of the source is used, and the one after the last that was.
  const std::vector<bool>& is_used;
  std::size_t cursor;
};

class Pairings {
 public:
  Pairings(const Sides<const matching::Model*>& models, const Sides<const Sites*>& sites,
           const Links& matched);

  /// The likeliest first. A source that read the same input is likelier than any other.
  std::vector<Pairing> at(const Arrival& arrival);

  /// The recipe that the shapes of one leaf give, or null.
  const matching::Fit* fit(const Pairing& pairing, Leaf leaf);

 private:
  struct Candidate {
    const Site* site;
    /// Its place among those that read the same input, or else among the others.
    std::size_t rank;
    bool reads_input;
  };
  using Candidates = std::vector<Candidate>;

  Candidates candidates_at(const Arrival& arrival) const;
  // `other_input_cost` is added for a source that did not read the target's input.
  void add_singles(const Arrival& arrival, const Candidates& candidates, double other_input_cost);
  void add_patches(Pairing pairing);
  void add_joins(const Arrival& arrival, const Candidates& candidates, double other_input_cost);
  void add_cuts(const Arrival& arrival, const Candidates& candidates, double other_input_cost);
  void add_stacks(const Arrival& arrival, const Candidates& candidates);
  void add_stack(Sides<matching::Part> parts, double cost, std::uint64_t label);
  void add_matched(const Arrival& arrival, double other_input_cost);
  bool add(Pairing pairing);
  const Link* matched_link(const Weight* target) const;

  Sides<const matching::Model*> models_;
  Sides<const Sites*> sites_;
  std::unordered_map<const Weight*, const Link*> matched_;
  matching::Fits fits_;
  std::vector<Pairing> found_;
};

}  // namespace tensorgraft::porting
