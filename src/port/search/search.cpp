#include "port/search/search.h"

#include <cmath>
#include <queue>
#include <tuple>

namespace tensorgraft::porting {
namespace {

/// The work for one obstacle: this much, which takes seconds, or so many whole runs.
constexpr double most_work = 1.5e10;
constexpr double most_runs = 30;
/// How far to look for a closer option, and how much closer it must be.
constexpr double costliest_refinement = 5;
constexpr double closer = 0.9;
/// By what factor a wrong input must come nearer to the reference's for the search to go on from
/// there, and from what distance on it is taken for unrelated.
constexpr double nearer = 0.8;
constexpr double far = 1;

/// For each decision, the cost of blaming it for the end of a trial. That is low if it feeds an
/// input that the reference lacks, little has been reproduced from it, and its own input was right.
std::vector<double> blame_costs(const Problem& problem, const Outcome& outcome) {
  const Trace& trace = *problem.traces[1];
  struct Evidence {
    double right = 0;
    double wrong = 0;
    double reproduced_after = 0;
    double missed_before = 0;
    bool feeds_fault = false;
    bool feeds_first_fault = false;
  };
  std::vector<Evidence> nodes(trace.nodes.size());
  for (const auto& [site, is_right] : outcome.visits) {
    if (site->is_unseen) continue;
    double& weight =
        is_right && site != outcome.inexact ? nodes[site->input].right : nodes[site->input].wrong;
    weight = std::max(weight, site->mixes() && !site->recurs ? 1 : 0.1);
  }
  for (const std::size_t output : trace.outputs) nodes[output].feeds_fault = outcome.has_outputs;
  const bool has_first = !outcome.distances.empty() && !outcome.distances[0].site->is_unseen;
  if (has_first) nodes[outcome.distances[0].site->input].feeds_first_fault = true;
  for (std::size_t at = nodes.size(); at-- > 0;) {
    const Evidence& node = nodes[at];
    for (const std::size_t parent : trace.nodes[at].parents) {
      nodes[parent].feeds_fault |= node.feeds_fault || node.wrong > 0;
      nodes[parent].feeds_first_fault |= node.feeds_first_fault;
      nodes[parent].reproduced_after =
          std::max(nodes[parent].reproduced_after, node.reproduced_after + node.right);
    }
  }
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    Evidence& node = nodes[at];
    for (const std::size_t parent : trace.nodes[at].parents)
      node.missed_before = std::max(node.missed_before, nodes[parent].missed_before);
    node.missed_before = node.right > 0 ? 0 : node.missed_before + node.wrong;
  }
  std::vector<double> costs;
  for (const Decision& decision : outcome.decisions) {
    const auto& [site, topic] = decision.key;
    const Evidence& output = nodes[site->output];
    if (topic == Topic::horizon || site->is_unseen) {
      costs.push_back(0);
    } else if (!output.feeds_fault && output.wrong == 0) {
      costs.push_back(highest_cost);
    } else {
      // The norm of the wrong branch gives an input that the reference has, too.
      const double doubt = topic == Topic::pairing && site->is_vector() ? 0.75 : 0;
      const double aside = has_first && !output.feeds_first_fault ? 0.75 : 0;
      costs.push_back(4 * (std::max(output.reproduced_after - doubt, 0.0) +
                           std::max(nodes[site->input].missed_before, aside)));
    }
  }
  return costs;
}

/// Whether the first input that differs between the two is much nearer to the reference's.
bool is_nearer(const Outcome& outcome, const Outcome& other) {
  const auto [own, its] =
      std::ranges::mismatch(outcome.distances, other.distances, [](const auto& a, const auto& b) {
        return a.site == b.site && std::abs(a.value - b.value) <= 1e-3 * b.value;
      });
  return own != outcome.distances.end() && its != other.distances.end() && own->site == its->site &&
         own->value < nearer * its->value;
}

/// The options of a decision, by their costs in the light of an outcome. A rotary layout changes
/// only how an attention layer weighs its values, so it is worth trying once those are right.
std::shared_ptr<const std::vector<Option>> options_after(const Decision& decision, bool is_near) {
  if (std::ranges::none_of(*decision.options, &Option::unrotated)) return decision.options;
  const Option taken = (*decision.options)[decision.taken];
  const std::uint64_t plain = taken.unrotated != 0 ? taken.unrotated : taken.label;
  const auto unrotated = std::ranges::find(*decision.options, plain, &Option::label);
  const double paid = unrotated != decision.options->end() ? unrotated->cost : 0;
  auto options = std::make_shared<std::vector<Option>>(*decision.options);
  for (Option& option : *options) {
    if (option.unrotated == plain) {
      option.cost += (is_near ? 0 : 0.7) - paid;
    } else if (option.unrotated != 0) {
      option.cost += 3;
    }
  }
  sort_by_cost(*options);
  return options;
}

/// The deviations from one trial, and from those, by rising cost.
class Frontier {
 public:
  Frontier(const Problem& problem, const Outcome& first) : problem_(problem) { add(first, 0, 0); }

  /// Empty once all that cost at most `limit` have been given.
  std::optional<Deviations> next(double limit) {
    if (queue_.empty() || queue_.top().cost > limit) return std::nullopt;
    last_ = queue_.top();
    queue_.pop();
    push(last_.parent, last_.decision, last_.option + 1);
    const Decision& decision = last_.parent->decisions[last_.decision];
    Deviations deviations = last_.parent->deviations;
    // The answers for layers that read the same input rest on this one's source.
    const Site* site = decision.key.first;
    std::erase_if(deviations, [&](const auto& one) {
      const Site* other = one.first.first;
      return decision.key.second == Topic::pairing && other->origin == site->origin &&
             other->index >= site->index;
    });
    deviations[decision.key] = (*decision.options)[last_.option].label;
    return deviations;
  }

  /// Adds the deviations from the outcome of the last one. They come after it, so none comes twice.
  void extend(const Outcome& outcome, bool is_worse) {
    const DecisionKey& key = last_.parent->decisions[last_.decision].key;
    const auto changed = std::ranges::find(outcome.decisions, key, &Decision::key);
    // A change that makes things worse is seldom one half of the answer, except in a swap.
    const double extra_cost = !is_worse ? 0 : (key.second == Topic::pairing ? 1 : 3);
    add(outcome, changed - outcome.decisions.begin() + 1, last_.cost + extra_cost);
  }

 private:
  struct Parent {
    Deviations deviations;
    std::vector<Decision> decisions{};
    /// For each of those, what it costs to change it at all.
    std::vector<double> costs{};
  };
  struct Change {
    double cost = 0;
    std::size_t age = 0;
    std::shared_ptr<const Parent> parent{};
    std::size_t decision = 0;
    std::size_t option = 0;

    bool operator<(const Change& other) const {
      return std::tie(cost, age) > std::tie(other.cost, other.age);
    }
  };

  void add(const Outcome& outcome, std::size_t first, double cost) {
    constexpr double of_any_change = 0.5;
    const auto parent = std::make_shared<Parent>(Parent{outcome.deviations});
    const std::vector<double> costs = blame_costs(problem_, outcome);
    const bool is_near = outcome.distances.empty() || outcome.distances[0].value < far;
    for (std::size_t at = first; at < costs.size(); ++at) {
      if (cost + costs[at] >= highest_cost) continue;
      Decision& decision = parent->decisions.emplace_back(outcome.decisions[at]);
      const std::uint64_t taken = (*decision.options)[decision.taken].label;
      decision.options = options_after(decision, is_near);
      decision.taken =
          std::ranges::find(*decision.options, taken, &Option::label) - decision.options->begin();
      parent->costs.push_back(cost + costs[at] + of_any_change);
      push(parent, parent->decisions.size() - 1, 0);
    }
  }

  void push(const std::shared_ptr<const Parent>& parent, std::size_t at, std::size_t option) {
    const std::vector<Option>& options = *parent->decisions[at].options;
    if (option == parent->decisions[at].taken) ++option;
    if (option < options.size())
      queue_.push({parent->costs[at] + options[option].cost - options[0].cost, ++pushed_, parent,
                   at, option});
  }

  const Problem& problem_;
  std::priority_queue<Change> queue_;
  std::size_t pushed_ = 0;
  Change last_;
};

class Search {
 public:
  Search(Problem& problem, std::size_t& trials) : problem_(problem), trials_(trials) {
    for (const Site& site : problem.targets.all())
      whole_run_ += static_cast<double>(site.elements());
  }

  Outcome run() {
    best_ = trial({}, 0);
    while (!best_.agrees || best_.inexact != nullptr) {
      if (best_.inexact != nullptr) {
        refine();
      } else if (!advance()) {
        return trial(best_.deviations, 0);
      }
    }
    return std::move(best_);
  }

 private:
  Outcome trial(Deviations deviations, std::size_t wanted_score) {
    ++trials_;
    return run_trial(problem_, std::move(deviations), wanted_score);
  }

  /// Gives `judge` the trials around the best one, until it returns true or the means are spent.
  template <typename Judge>
  bool explore(double most_cost, double& work, std::size_t wanted_score, const Judge& judge) {
    Frontier frontier(problem_, best_);
    while (work > 0) {
      std::optional<Deviations> deviations = frontier.next(most_cost);
      if (!deviations) break;
      Outcome outcome = trial(std::move(*deviations), wanted_score);
      work -= outcome.work;
      frontier.extend(outcome, outcome.score < best_.score || is_nearer(best_, outcome));
      if (judge(outcome)) return true;
    }
    return false;
  }

  /// Looks for a trial that gets further, by way of those that get nearer.
  bool advance() {
    // A later obstacle costs each trial the way there.
    double work = std::max(most_work * (best_.deviations.empty() ? 1 : 2), most_runs * whole_run_);
    const Outcome start = best_;
    const auto is_further = [&](const Outcome& outcome) {
      return outcome.agrees || outcome.score > start.score;
    };
    const auto take_if_better = [&](Outcome& outcome) {
      const bool is_better =
          is_further(outcome) || (outcome.score == start.score && is_nearer(outcome, best_));
      if (is_better) best_ = std::move(outcome);
      return is_better;
    };
    while (explore(highest_cost, work, start.score + 1, take_if_better)) {
      if (is_further(best_)) return true;
    }
    best_ = start;
    return false;
  }

  /// Looks for options under which the best trial's inexact input is closer to the reference's.
  void refine() {
    const std::uint64_t form = best_.inexact_form;
    double work = std::max(most_work / 20, 2 * whole_run_);
    const bool is_settled = explore(costliest_refinement, work, best_.score, [&](Outcome& outcome) {
      const bool is_at_same_place = outcome.inexact_form == form;
      const bool is_exact = !is_at_same_place && (outcome.agrees || outcome.score > best_.score);
      if (is_exact || (is_at_same_place && outcome.score >= best_.score &&
                       outcome.error < closer * best_.error))
        best_ = std::move(outcome);
      return is_exact;
    });
    if (!is_settled) problem_.refined.insert(form);
    best_ = trial(best_.deviations, best_.score);
  }

  Problem& problem_;
  std::size_t& trials_;
  double whole_run_ = 0;
  Outcome best_;
};

}  // namespace

Outcome search(Problem& problem, std::size_t& trials) { return Search(problem, trials).run(); }

}  // namespace tensorgraft::porting
