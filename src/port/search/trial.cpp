#include "port/search/trial.h"

#include <bit>
#include <numbers>
#include <numeric>

#include "match/layout/layout.h"
#include "match/model/numbered.h"
#include "port/search/linking.h"

namespace tensorgraft::porting {
namespace {

/// What one operation costs beside its arithmetic, counted in weights.
constexpr double work_of_operation = 5e5;

/// Stands for the model's outputs among the forms of sites.
constexpr std::uint64_t form_of_outputs = 1;

/// The error between the two once they have the same length.
double distance_between(const Activation& wanted, const Activation& got) {
  if (wanted.length == 0 || got.length == 0 || wanted.values.size() != got.values.size())
    return std::numbers::sqrt2;
  return error_in_shape(wanted, affine(got, wanted.length / got.length, 0));
}

Activation first_row(const Activation& all) {
  return {{all.width()}, {all.values.begin(), all.values.begin() + all.width()}};
}

/// Whether a free site soon after the pairing's targets reads the same input as they do.
bool has_later_sibling(const Pairing& pairing, const Sites& targets) {
  constexpr std::size_t farthest = 8;
  const Site& first = *pairing.targets[0];
  const std::deque<Site>& all = targets.all();
  for (std::size_t at = first.index + 1; at < std::min(all.size(), first.index + farthest); ++at) {
    if (all[at].origin == first.origin && all[at].main().is_free() &&
        std::ranges::count(pairing.targets, &all[at]) == 0)
      return true;
  }
  return false;
}

class Trial {
 public:
  Trial(Problem& problem, Deviations deviations, std::size_t wanted_score)
      : problem_(problem),
        wanted_score_(wanted_score),
        outcome_{std::move(deviations)},
        chooser_(outcome_.deviations),
        is_used_(problem.sources.all().size()) {}

  Outcome run() {
    const std::vector<Activation> outputs = problem_.port.run(
        problem_.input, [this](const Operation& operation, const Activation& input) {
          return visit(operation, input);
        });
    for (const Link& link : outcome_.links) link.mark_taken(false);
    outcome_.decisions = std::move(chooser_.decisions);
    outcome_.has_outputs = !outputs.empty();
    if (outcome_.has_outputs) {
      const double tolerance = problem_.tolerance.at(visited_.size());
      const double error =
          compare_outputs(outputs_of(*problem_.traces[0]), outputs, tolerance).error;
      outcome_.agrees = error <= tolerance;
      if (outcome_.agrees && !outcome_.visits.empty())
        note_error(*outcome_.visits.back().site, form_of_outputs, error);
    }
    return std::move(outcome_);
  }

 private:
  /// Fills the sites of an operation that is about to run. False ends the trial.
  bool visit(const Operation& operation, const Activation& input) {
    const std::vector<const Site*> sites = sites_of(operation, input);
    outcome_.work += work_of_operation;
    if (sites.empty()) return true;
    const Sighting seen = sighting_of(*sites[0], input);
    for (const Site* site : sites) {
      if (site->kind != Operation::Kind::lookup)
        outcome_.work += static_cast<double>(site->elements());
      // The input of a bias that is added on its own is no news.
      if (!visited_.insert(site).second) continue;
      outcome_.visits.push_back({site, static_cast<bool>(seen)});
      note_form(*site);
      if (!seen && site->mixes() && siblings_ == 0) note_distance(*site, input);
      if (!(seen ? pass_right_input(*site, seen) : pass_wrong_input(*site))) return false;
      const auto is_open = [](const Weight* weight) {
        return weight != nullptr && weight->is_free();
      };
      if (std::ranges::any_of(site->weights, is_open) && !settled_.contains(site))
        fill(*site, seen, site->width_of(input));
    }
    return true;
  }

  Sighting sighting_of(const Site& site, const Activation& input) const {
    const double tolerance = problem_.tolerance.at(visited_.size());
    Sighting seen = recognise(*problem_.traces[0], input, tolerance, node_);
    if (site.is_vector() && !visited_.contains(&site))
      seen.nodes.merge(
          recognise(problem_.standardised, standardised(input), tolerance, node_).nodes);
    return seen;
  }

  std::vector<const Site*> sites_of(const Operation& operation, const Activation& input) {
    Sites& targets = problem_.targets;
    std::vector<const Site*> sites;
    for (const Operation::Operand& operand : operation.operands) {
      const Weight* weight = targets.weight_named(operand.name);
      if (weight == nullptr) continue;
      if (targets.first_use(weight) == nullptr) targets.add_unseen(operation, input);
      if (const Site* site = targets.first_use(weight)) sites.push_back(site);
    }
    return sites;
  }

  /// Sites of one form get the same answers, unless the search says otherwise.
  void note_form(const Site& site) {
    std::uint64_t form =
        matching::mixed(static_cast<int>(site.kind), site.head_sizes.empty() ? 0 : 1);
    for (const std::int64_t size : site.main().shape()) form = matching::mixed(form, size);
    if (site.mixes()) {
      siblings_ = site.origin == origin_ ? siblings_ + 1 : 0;
      if (site.origin != origin_ && rotation_.head_size > 0) usual_rotation_ = rotation_;
      if (site.origin != origin_) pending_ = rotation_ = {};
      origin_ = site.origin;
      form = matching::mixed(form, siblings_);
    }
    form_ = form;
  }

  /// For a site whose input the reference has. Returns whether the trial goes on.
  bool pass_right_input(const Site& site, const Sighting& seen) {
    const auto& [node, agreement] = seen.closest();
    node_ = node;
    if (!nodes_.insert(node).second) return true;
    ++outcome_.score;
    misses_ = 0;
    if (site.mixes()) note_error(site, form_, agreement.error);
    return outcome_.inexact == nullptr || outcome_.score < wanted_score_;
  }

  void note_error(const Site& site, std::uint64_t form, double error) {
    if (outcome_.inexact != nullptr || error <= Tolerance::finest ||
        problem_.refined.contains(form))
      return;
    outcome_.inexact = &site;
    outcome_.inexact_form = form;
    outcome_.error = error;
  }

  void note_distance(const Site& site, const Activation& input) {
    constexpr std::size_t most_compared = 4;
    const Trace& trace = *problem_.traces[0];
    std::set<std::size_t> compared;
    double least = 2;
    for (const Site& source : problem_.sources.all()) {
      const Activation& wanted = trace.at(source.input);
      if (is_used_[source.index] || !source.mixes() || nodes_.contains(source.input) ||
          wanted.values.size() != input.values.size() || input.values.empty() ||
          !compared.insert(source.input).second)
        continue;
      // Under a causal mask the first position depends on the values alone.
      least = std::min(least, std::midpoint(distance_between(wanted, input),
                                            distance_between(first_row(wanted), first_row(input))));
      if (compared.size() == most_compared) break;
    }
    if (!compared.empty()) outcome_.distances.push_back({&site, least});
  }

  /// One input that the reference lacks may be no fault, as when only one model pads it first.
  bool pass_wrong_input(const Site& site) {
    return !site.mixes() || site.recurs || siblings_ > 0 || ++misses_ < 2 ||
           choose(site, Topic::horizon, {0, 3}) == 1;
  }

  /// Decides on the sources and the layout of a site, and loads its weights.
  void fill(const Site& site, const Sighting& seen, std::int64_t width) {
    const std::vector<Pairing> pairings = problem_.pairings.at({site, seen, is_used_, cursor_});
    const Pairing& pairing = pairings[choose(
        site, Topic::pairing,
        std::make_shared<const std::vector<Option>>(pairings.begin(), pairings.end()))];
    Links links = pairing.links;
    if (links.empty()) {
      links = links_of(pairing, problem_.pairings, outcome_.links);
      if (!links.empty() && links[0].targets[0] == &pairing.targets[0]->main())
        site.mixes() ? arrange_matrix(site, pairing, links) : offset_vector(site, links);
    }
    if (pairing.links.empty() && !links.empty())
      add_second_bias(links, {pairing.sources[0], &site}, {&problem_.sources, &problem_.targets});
    if (!pairing.sources.empty()) follow_input(site, *pairing.sources[0], seen, width, links);
    for (const Site* target :
         pairing.links.empty() ? pairing.targets : std::vector<const Site*>()) {
      settled_.insert(target);
      std::ranges::move(derived_links(*target, *pairing.sources[0], links),
                        std::back_inserter(links));
    }
    std::erase_if(links, is_misfit);
    problem_.loader.load(links);
    for (Link& link : links) take(std::move(link));
    for (const Site* source : pairing.sources) use(*source);
    for (const Weight* weight : site.weights) {
      if (weight != nullptr && weight->is_free()) problem_.loader.reset(*weight);
    }
  }

  void take(Link link) {
    for (const Weight* weight : link.sources) {
      const Site* source = problem_.sources.first_use(weight);
      if (source != nullptr && weight == &source->main() && weight->is_free()) use(*source);
    }
    add(outcome_.links, std::move(link));
  }

  void use(const Site& source) {
    is_used_[source.index] = true;
    cursor_ = source.index + 1;
  }

  void arrange_matrix(const Site& site, const Pairing& pairing, Links& links) {
    const auto is_known = [](const std::vector<const Site*>& sites) {
      return std::ranges::all_of(sites, &Site::is_orientation_known);
    };
    const double doubt = is_known(pairing.sources) && is_known(pairing.targets) ? 6 : 1;
    if (const matching::Recipe turned = matching::with_square_transposed(links[0]);
        turned != links[0].recipe() && choose(site, Topic::transposition, {0, doubt}) == 1)
      links[0].own_transform().recipe = turned;

    const std::optional<Shape> parts = parts_of(links);
    if (!parts || (*parts)[0] < 2 ||
        (site.state != nullptr && pairing.sources[0]->state != nullptr))
      return;
    LayoutQuestion question{
        *parts,   site.elements(), site.head_sizes, has_later_sibling(pairing, problem_.targets),
        pending_, usual_rotation_, site.recurs};
    question.inputs /=
        pairing.targets.size() == 1
            ? std::reduce(parts->begin(), parts->end())
            : (*parts)[std::ranges::find(pairing.targets, &site) - pairing.targets.begin()];
    for (const std::int64_t size : pairing.sources[0]->head_sizes) {
      if (std::ranges::count(question.head_sizes, size) == 0) question.head_sizes.push_back(size);
    }
    Problem::Layouts& known = problem_.layouts[question];
    if (known.options == nullptr) {
      known.layouts = layouts_for(question);
      known.options =
          std::make_shared<const std::vector<Option>>(known.layouts.begin(), known.layouts.end());
    }
    // All matrices of a recurrent layer have their gates in one order.
    if (site.recurs) form_ = (*parts)[0];
    const Layout& layout =
        known.layouts[choose(site, Topic::layout, known.options, pending_.head_size)];
    for (Link& link : links) layout.apply(link);
    if (layout.rotating == 0) return;
    rotation_ = layout.rotation;
    pending_ =
        std::popcount(layout.rotating) == 1 && pending_.head_size == 0 ? rotation_ : Rotation();
  }

  /// Some models multiply by one plus a norm's weight.
  void offset_vector(const Site& site, Links& links) {
    if (!site.is_vector() || site.kind == Operation::Kind::shift || links[0].original != nullptr)
      return;
    const std::size_t offset = choose(site, Topic::offset, {0, 1.5, 1.5});
    if (offset > 0)
      links[0].own_transform().recipe.after[0].push_back(
          matching::compute_step(offset == 1 ? "[<]+1" : "[<]-1"));
  }

  /// A layer whose input has its features in another order needs its weights in that order.
  void follow_input(const Site& site, const Site& source, const Sighting& seen, std::int64_t width,
                    Links& links) {
    const auto found = seen.nodes.find(source.input);
    const Agreement* agreement = found != seen.nodes.end() ? &found->second : nullptr;
    const std::int64_t rows = site.elements();
    const bool is_reordered = agreement != nullptr && agreement->reorders_features(width);
    // A vector that lies between rotated queries and the next layer is their norm.
    const bool is_rotated = (agreement == nullptr || is_reordered) && site.is_vector() &&
                            rotation_.head_size > 0 && rows % rotation_.head_size == 0;
    if ((!is_reordered && !is_rotated) ||
        choose(site, Topic::inputs, {0, 1.5}, is_reordered ? 1 : 0) == 1)
      return;
    reorder_inputs(links, site, problem_.targets, is_rotated ? rows : width,
                   [&](const Shape& shape, std::size_t axis) {
                     return is_rotated ? rotation_.step(axis, rows)
                                       : step_for(*agreement, shape, axis);
                   });
  }

  std::size_t choose(const Site& site, Topic topic,
                     std::shared_ptr<const std::vector<Option>> options,
                     std::uint64_t variant = 0) {
    return chooser_.choose(site, form_, topic, std::move(options), variant);
  }

  std::size_t choose(const Site& site, Topic topic, std::initializer_list<double> costs,
                     std::uint64_t variant = 0) {
    auto options = std::make_shared<std::vector<Option>>();
    for (const double cost : costs) options->push_back({cost, options->size()});
    return choose(site, topic, std::move(options), variant);
  }

  Problem& problem_;
  std::size_t wanted_score_;
  Outcome outcome_;
  Chooser chooser_;
  std::set<const Site*> visited_;
  std::set<const Site*> settled_;

  /// In the reference: the sites that are used, the next one, and the nodes that were reproduced.
  std::vector<bool> is_used_;
  std::size_t cursor_ = 0;
  std::set<std::size_t> nodes_;
  std::size_t node_ = 0;
  /// How many inputs the reference has lacked since the last of those nodes.
  std::size_t misses_ = 0;

  std::uint64_t form_ = 0;
  /// Of the last mixing sites: their input, how many read it before, and their rotation.
  std::size_t origin_ = 0;
  std::size_t siblings_ = 0;
  Rotation rotation_;
  Rotation pending_;
  Rotation usual_rotation_;
};

}  // namespace

Trace standardised_inputs(const Sites& sites, const Trace& trace) {
  Trace inputs;
  inputs.nodes.resize(trace.nodes.size(), {{{0}, {}}, {}, 0});
  for (const Site& site : sites.all()) {
    if (site.is_vector()) inputs.nodes[site.input].activation = standardised(trace.at(site.input));
  }
  return inputs;
}

Outcome run_trial(Problem& problem, Deviations deviations, std::size_t wanted_score) {
  return Trial(problem, std::move(deviations), wanted_score).run();
}

}  // namespace tensorgraft::porting
