#include "port/search/search.h"

#include <queue>
#include <tuple>

namespace tensorgraft::porting {
namespace {

/// The work for one obstacle: this much, which takes seconds, or so many whole runs.
constexpr double most_work = 2e10;
constexpr double most_runs = 30;
/// How far to look for a closer option, and how much closer it must be.
constexpr double costliest_refinement = 5;
constexpr double closer = 0.9;

/// How unlikely each decision is to be the cause of a trial's end. It is likely if it feeds an
/// input that the reference lacks, little has been reproduced from it, and its own input was right.
std::vector<double> alibis_of(const Problem& problem, const Outcome& outcome) {
  const Trace& trace = *problem.traces[1];
  struct Evidence {
    double right = 0;
    double wrong = 0;
    double reproduced_after = 0;
    double missed_before = 0;
    bool feeds_fault = false;
  };
  std::vector<Evidence> nodes(trace.nodes.size());
  for (const auto& [site, is_right] : outcome.visits) {
    if (site->is_unseen) continue;
    const bool is_open = outcome.inexact_form != 0 && site == outcome.visits.back().first;
    double& weight = is_right && !is_open ? nodes[site->input].right : nodes[site->input].wrong;
    weight = std::max(weight, site->mixes() && !site->recurs ? 1 : 0.1);
  }
  for (const std::size_t output : trace.outputs) nodes[output].feeds_fault = outcome.has_outputs;
  for (std::size_t at = nodes.size(); at-- > 0;) {
    const Evidence& node = nodes[at];
    for (const std::size_t parent : trace.nodes[at].parents) {
      nodes[parent].feeds_fault |= node.feeds_fault || node.wrong > 0;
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
  std::vector<double> alibis;
  for (const Decision& decision : outcome.decisions) {
    const auto& [site, topic] = decision.key;
    const Evidence& output = nodes[site->output];
    if (topic == Topic::horizon || site->is_unseen) {
      alibis.push_back(0);
    } else if (!output.feeds_fault && output.wrong == 0) {
      alibis.push_back(highest_cost);
    } else {
      alibis.push_back(4 * (output.reproduced_after + nodes[site->input].missed_before));
    }
  }
  return alibis;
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
    deviations[decision.key] = (*decision.options)[last_.option].label;
    return deviations;
  }

  /// Adds the deviations from the outcome of the last one. They come after it, so none comes twice.
  void extend(const Outcome& outcome) {
    const DecisionKey& key = last_.parent->decisions[last_.decision].key;
    const auto changed = std::ranges::find(outcome.decisions, key, &Decision::key);
    add(outcome, changed - outcome.decisions.begin() + 1, last_.cost);
  }

 private:
  struct Parent {
    Deviations deviations;
    std::vector<Decision> decisions{};
    /// For each of those, what it costs to change it at all.
    std::vector<double> costs{};
  };
  struct Entry {
    double cost = 0;
    std::size_t age = 0;
    std::shared_ptr<const Parent> parent{};
    std::size_t decision = 0;
    std::size_t option = 0;

    bool operator<(const Entry& other) const {
      return std::tie(cost, age) > std::tie(other.cost, other.age);
    }
  };

  void add(const Outcome& outcome, std::size_t first, double cost) {
    constexpr double of_any_change = 0.5;
    const auto parent = std::make_shared<Parent>(Parent{outcome.deviations});
    const std::vector<double> alibis = alibis_of(problem_, outcome);
    for (std::size_t at = first; at < alibis.size(); ++at) {
      if (cost + alibis[at] >= highest_cost) continue;
      parent->decisions.push_back(outcome.decisions[at]);
      parent->costs.push_back(cost + alibis[at] + of_any_change);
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
  std::priority_queue<Entry> queue_;
  std::size_t pushed_ = 0;
  Entry last_;
};

}  // namespace

Outcome search(Problem& problem, std::size_t& trials) {
  const auto run = [&](Deviations deviations) {
    ++trials;
    return run_trial(problem, std::move(deviations));
  };
  double whole_run = 0;
  for (const Site& site : problem.targets.all()) whole_run += static_cast<double>(site.elements());
  const double budget = std::max(most_work, most_runs * whole_run);

  Outcome best = run({});
  while (!best.agrees) {
    const std::uint64_t form = best.inexact_form;
    Frontier frontier(problem, best);
    bool has_advanced = false;
    for (double work = 0;
         work < (form != 0 ? 2 * whole_run + (most_work / 20) : budget) && !has_advanced;) {
      std::optional<Deviations> deviations =
          frontier.next(form != 0 ? costliest_refinement : highest_cost);
      if (!deviations) break;
      Outcome outcome = run(std::move(*deviations));
      work += outcome.work;
      frontier.extend(outcome);
      has_advanced = outcome.agrees || outcome.score > best.score;
      const bool is_closer = form != 0 && outcome.inexact_form == form &&
                             outcome.score == best.score && outcome.error < closer * best.error;
      if (has_advanced || is_closer) best = std::move(outcome);
    }
    if (has_advanced) continue;
    problem.refined.insert(form);
    best = run(best.deviations);
    if (form == 0) break;
  }
  return best;
}

}  // namespace tensorgraft::porting
