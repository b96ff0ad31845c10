#include "match/rules/candidates.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "match/model/numbered.h"
#include "match/rules/moves.h"

namespace tensorgraft::matching {
namespace {

constexpr std::size_t most_candidates_with_edits = 120;

void add_names(const Link& link, MatchCandidate& candidate) {
  for (const Weight* weight : link.targets) candidate.targets.push_back(weight->entry->name);
  for (const Weight* weight : link.sources) candidate.sources.push_back(weight->entry->name);
}

/// The candidate that holds `edits`, of which the one at `move` changes names. One rename moves a
/// layer's weight and its bias, so those share a candidate.
MatchCandidate& merge_candidate(std::vector<MatchCandidate>& candidates, std::vector<Edit> edits,
                                std::optional<std::size_t> move) {
  for (MatchCandidate& candidate : candidates) {
    if (!move) break;
    std::vector<Edit>& known = candidate.edits;
    const auto own = edits.begin() + static_cast<std::ptrdiff_t>(*move);
    if (std::ranges::count(known, own->arguments, &Edit::arguments) == 0) continue;
    known.insert(known.begin(), edits.begin(), own);
    known.insert(known.end(), own + 1, edits.end());
    return candidate;
  }
  return candidates.emplace_back(MatchCandidate{{}, {}, std::move(edits), {}});
}

/// The links whose weights are still free, in groups that differ only in the numbers in their
/// names.
std::vector<std::vector<const Link*>> open_links_by_form(std::span<const Link* const> links) {
  std::vector<std::vector<const Link*>> groups;
  std::unordered_map<std::uint64_t, std::size_t> by_form;
  for (const Link* link : links) {
    const bool is_gone =
        link->original == nullptr && !std::ranges::all_of(link->sources, &Weight::is_free);
    if (is_gone || !link->targets[0]->is_free()) continue;
    std::uint64_t form = mixed(hash_without_numbers(link->sources[0]->entry->name),
                               hash_without_numbers(link->targets[0]->entry->name));
    form = mixed(mixed(form, link->recipe().groups),
                 link->sources.size() + (link->targets.size() << 32U));
    for (const std::int64_t size : link->targets[0]->layer->main().shape())
      form = mixed(form, size);
    const auto [found, is_new] = by_form.try_emplace(form, groups.size());
    if (is_new) groups.emplace_back();
    groups[found->second].push_back(link);
  }
  return groups;
}

class CandidateWriter {
 public:
  CandidateWriter(const Rewriter& names, const Checkpoint& source, const Checkpoint& target)
      : names_(names), source_(source), target_(target) {}

  /// Adds the candidate for the first link, and removes from `group` the links that it covers.
  void add_candidate(std::vector<const Link*>& group,
                     std::vector<MatchCandidate>& candidates) const {
    std::vector<std::vector<std::pair<Task, Example>>> lines;
    std::vector<Example> moves;
    for (const Link* link : group) {
      lines.push_back(lines_for(*link));
      moves.push_back(names_.example_of(task_of(move_of(*link, source_), names_), 0));
    }
    Wording wording;
    std::vector<std::size_t> covered = covered_by_ranges(moves, wording);
    std::erase_if(covered, [&](std::size_t i) { return lines[i].size() != lines[0].size(); });
    std::vector<Edit> edits;
    std::optional<std::size_t> move;
    for (std::size_t line = 0; line < lines[0].size(); ++line) {
      std::vector<Example> examples;
      for (const std::size_t i : covered) examples.push_back(lines[i][line].second);
      covered_by_ranges(examples, wording);
      if (!lines[0][line].first.to.empty()) move = edits.size();
      std::ranges::move(edits_for(lines[0][line].first, wording), std::back_inserter(edits));
    }
    MatchCandidate& candidate = merge_candidate(candidates, std::move(edits), move);
    if (candidate.doubt.empty()) candidate.doubt = group[0]->transform->doubt;
    candidate.when = group[0]->transform->when;
    for (const std::size_t i : covered) add_names(*std::exchange(group[i], nullptr), candidate);
    std::erase(group, nullptr);
  }

 private:
  /// The lines for one link, each as a task and what it does to the names.
  std::vector<std::pair<Task, Example>> lines_for(const Link& link) const {
    std::vector<std::pair<Task, Example>> lines;
    const auto add_steps = [&](const Steps& steps, std::string_view name) {
      for (const Step& step : steps)
        lines.push_back({task_for(step, 0, ""), {skeleton_of({&name, 1})}});
    };
    Task task = task_of(move_of(link, source_), names_);
    if (link.original != nullptr)
      task = {"copy < >", {names_.find(link.original->entry->name).value_or(0)}, task.to};
    for (std::size_t i = 0; i < task.from.size() && link.original == nullptr; ++i)
      add_steps(link.recipe().before[i], names_.name(task.from[i]));
    for (const std::string_view name : task.to) {
      if (names_.find(name).value_or(task.from[0]) == task.from[0]) continue;
      const std::string aside = aside_name(name, names_, target_);
      const std::string_view view = aside;
      lines.push_back({{renaming, {}, {name}}, {skeleton_of({&name, 1}), skeleton_of({&view, 1})}});
    }
    const std::size_t cut = task.lines == renaming && !link.from().is_bare ? 1 : 0;
    if (!task.is_done)
      lines.emplace_back(task,
                         names_.example_of(task, std::min(cut, names_.unchanged_segments(task))));
    for (std::size_t i = 0; i < task.to.size(); ++i) add_steps(link.recipe().after[i], task.to[i]);
    return lines;
  }

  const Rewriter& names_;
  const Checkpoint& source_;
  const Checkpoint& target_;
};

}  // namespace

std::vector<MatchCandidate> candidates_for(std::span<const Link* const> links,
                                           const Rewriter& names, const Checkpoint& source,
                                           const Checkpoint& target) {
  const CandidateWriter writer(names, source, target);
  std::vector<MatchCandidate> candidates;
  for (std::vector<const Link*>& group : open_links_by_form(links)) {
    while (!group.empty() && group[0]->stacked == 0 &&
           candidates.size() < most_candidates_with_edits)
      writer.add_candidate(group, candidates);
    if (group.empty()) continue;
    MatchCandidate& rest =
        candidates.emplace_back(MatchCandidate{{}, {}, {}, group[0]->transform->doubt});
    for (const Link* link : group) add_names(*link, rest);
  }
  return candidates;
}

}  // namespace tensorgraft::matching
