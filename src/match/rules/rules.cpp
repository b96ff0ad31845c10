#include "match/rules/rules.h"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "match/model/dtypes.h"
#include "match/rules/candidates.h"
#include "match/rules/choices.h"
#include "match/rules/moves.h"
#include "match/rules/spelling.h"

namespace tensorgraft::matching {
namespace {

std::string_view why(const Step& step, const Transform& transform) {
  if (step.kind == Step::Kind::reshape || step.kind == Step::Kind::permute)
    return "the two sides lay these out differently";
  if (step.kind == Step::Kind::resize || transform.is_arranged) return transform.evidence;
  return "the settings or the shapes show two layouts";
}

/// Writes the rules for the sure links, in the order in which they must apply.
class RuleWriter {
 public:
  RuleWriter(const Model& source, const Model& target, const Links& links)
      : source_(source.checkpoint()),
        target_(target),
        names_(source_, [this](std::size_t id, std::string_view name) { return harms(id, name); }),
        is_linked_(source_.all_entries().size()) {
    for (const Link& link : links) {
      if (link.transform->is_misfit) {
        misfits_.push_back(&link);
      } else if (!link.is_sure()) {
        candidates_.push_back(&link);
        // Under its own name, `graft --resize` can still take a table that differs in size.
        if (!link.recipe().has(Step::Kind::resize) && link.original == nullptr)
          undecided_.insert(id_of(link.sources[0]));
      } else {
        (link.original != nullptr ? repeats_ : firsts_).push_back(&link);
        for (const Weight* weight : link.sources) is_linked_[id_of(weight)] = true;
      }
    }
  }

  RuleSet run(const Links& links) {
    RuleSet rules;
    ChoiceWriter choices(links);
    choices.write_edits(names_, true);
    unstack();
    change_shapes(moves_, &Recipe::before,
                  [](const Move& move, std::size_t i) { return move.from[i]; });
    respell(names_, renamings(), source_, target_.checkpoint());
    move();
    change_shapes(moves_, &Recipe::after, [&](const Move& move, std::size_t i) {
      return move.to.empty() ? move.from[0] : id_of(move.to[i]);
    });
    stack();
    copy();
    rules.sure = names_.take_rules();
    rules.candidates = candidates_for(candidates_, names_, source_, target_.checkpoint());
    choices.write_edits(names_, false);
    rules.choices = std::move(choices.choices);
    return rules;
  }

 private:
  std::size_t id_of(const Weight* weight) const {
    return weight->entry - source_.all_entries().data();
  }
  std::size_t id_of(std::string_view name) const { return names_.find(name).value_or(0); }

  std::vector<Renaming> renamings() const {
    std::vector<Renaming> spellings;
    for (const Move& move : moves_)
      spellings.push_back(
          {move.from[0], move.link->targets[0]->entry->name,
           move.link->from().is_bare ||
               !contains(move.link->sources[0]->entry->name, move.link->from().path)});
    return spellings;
  }

  /// Whether an unlinked source tensor may not have this name: graft would take it for the target
  /// of that name, or a linked tensor needs the name.
  bool harms(std::size_t id, std::string_view name) const {
    const Entry* taker = target_.checkpoint().find(name);
    const Weight* weight = taker != nullptr ? target_.weight_of(*taker) : nullptr;
    if (weight == nullptr || id >= is_linked_.size()) return false;
    const Entry& entry = source_.all_entries()[id];
    const bool would_fit = entry.tensor.shape() == weight->shape() &&
                           are_interchangeable(entry.tensor.dtype(), weight->dtype());
    return !weight->is_free() || undecided_.contains(id) || would_fit;
  }

  /// Cuts the stacks of the source into their members, and makes a move for each member of any
  /// stack.
  void unstack() {
    std::vector<Task> tasks;
    const auto member_of = [&](const Weight* stack, std::size_t member) {
      return names_.keep(formatted("{}.{}", stack->entry->name, member));
    };
    for (const Link* link : firsts_) {
      if (link->stacked == 0 || link->sources.size() > 1) continue;
      Task& task = tasks.emplace_back(
          Task{"unstack < 0 >", {id_of(link->sources[0])}, {}, {}, link->transform->evidence});
      for (std::size_t member = 0; member < link->stacked; ++member)
        task.to.push_back(member_of(link->sources[0], member));
    }
    names_.perform(std::move(tasks));
    for (const Link* link : firsts_) {
      if (link->stacked == 0) moves_.push_back(move_of(*link, source_));
      const std::size_t width = std::max(link->recipe().before.size(), link->recipe().after.size());
      for (std::size_t member = 0; member < link->stacked; ++member) {
        Move& move = moves_.emplace_back(Move{link});
        for (std::size_t i = member * width; i < (member + 1) * width; ++i) {
          if (link->sources.size() > 1) move.from.push_back(id_of(link->sources[i]));
          if (link->targets.size() > 1) move.to.emplace_back(link->targets[i]->entry->name);
        }
        if (move.from.empty()) move.from.push_back(id_of(member_of(link->sources[0], member)));
        if (move.from.size() > 1) move.to.push_back(member_of(link->targets[0], member));
      }
    }
  }

  void stack() {
    std::vector<Task> tasks;
    const Link* last = nullptr;
    for (const Move& move : moves_) {
      const Link& link = *move.link;
      if (link.stacked == 0 || link.targets.size() > 1) continue;
      if (std::exchange(last, &link) != &link)
        tasks.push_back(
            {"stack < 0 >", {}, {link.targets[0]->entry->name}, {}, link.transform->evidence});
      tasks.back().from.push_back(move.to.empty() ? move.from[0] : id_of(move.to[0]));
    }
    names_.perform(std::move(tasks));
  }

  template <typename IdOf>
  void change_shapes(std::span<const Move> moves, std::vector<Steps> Recipe::* when,
                     const IdOf& id_of_part) {
    for (std::size_t stage = 0;; ++stage) {
      std::vector<Task> tasks;
      for (const Move& move : moves) {
        const std::vector<Steps>& parts = move.link->recipe().*when;
        for (std::size_t i = 0; i < parts.size(); ++i) {
          if (stage < parts[i].size())
            tasks.push_back(task_for(parts[i][stage], id_of_part(move, i),
                                     why(parts[i][stage], *move.link->transform)));
        }
      }
      if (tasks.empty()) return;
      names_.perform(std::move(tasks));
    }
  }

  void move() {
    std::vector<Task> tasks;
    tasks.reserve(moves_.size());
    for (const Move& move : moves_) tasks.push_back(task_of(move, names_));
    std::vector<bool> has_task = is_linked_;
    for (const Link* link : misfits_) {
      const std::size_t id = id_of(link->sources[0]);
      if (has_task[id] || !link->recipe().before[0].empty() ||
          harms(id, link->targets[0]->entry->name))
        continue;
      has_task[id] = true;
      tasks.push_back(task_of(move_of(*link, source_), names_));
    }
    for (std::size_t id = 0; id < has_task.size(); ++id) {
      // Without any sure link, graft is left to go by name.
      if (has_task[id] || firsts_.empty() || !harms(id, names_.name(id))) continue;
      tasks.push_back({renaming,
                       {id},
                       {names_.keep(aside_name(names_.name(id), names_, target_.checkpoint()))},
                       {},
                       "the target has these names for what may be other layers"});
    }
    names_.perform(std::move(tasks));
  }

  /// A source that serves twice is copied from where it went first. Tied names need no copy.
  void copy() {
    std::vector<std::vector<Task>> rounds;
    std::vector<Move> moves;
    std::unordered_map<const Entry*, std::size_t> copies;
    for (const Link* link : repeats_) {
      const Entry& first = *link->original->entry;
      const Entry& again = *link->targets[0]->entry;
      if (first.tie != 0 && first.tie == again.tie) continue;
      const std::size_t round = copies[&first]++;
      rounds.resize(std::max(rounds.size(), round + 1));
      rounds[round].push_back(
          {"copy < >", {id_of(first.name)}, {again.name}, {}, link->transform->evidence});
      moves.push_back({link, {}, {again.name}});
    }
    for (std::vector<Task>& tasks : rounds) names_.perform(std::move(tasks));
    for (const auto when : {&Recipe::before, &Recipe::after})
      change_shapes(moves, when,
                    [&](const Move& move, std::size_t i) { return id_of(move.to[i]); });
  }

  const Checkpoint& source_;
  const Model& target_;
  Rewriter names_;
  /// By id.
  std::vector<bool> is_linked_;
  /// The sure links that take a source for the first time, and those that copy another target.
  std::vector<const Link*> firsts_;
  std::vector<const Link*> repeats_;
  std::vector<const Link*> candidates_;
  std::vector<const Link*> misfits_;
  std::vector<Move> moves_;
  std::unordered_set<std::size_t> undecided_;
};

}  // namespace

RuleSet rules_for(const Model& source, const Model& target, const Links& links) {
  return RuleWriter(source, target, links).run(links);
}

std::vector<Edit> edits_for(const Checkpoint& source, std::span<const EntryStep> steps) {
  Rewriter names(source, [](std::size_t /*id*/, std::string_view /*name*/) { return false; });
  std::vector<Task> tasks;
  std::unordered_set<const Entry*> seen;
  for (const auto& [entry, step] : steps) {
    if (seen.insert(entry).second)
      tasks.push_back(task_for(step, entry - source.all_entries().data(), ""));
  }
  names.perform(std::move(tasks));
  std::vector<Edit> edits;
  for (Rule& rule : names.take_rules()) edits.push_back(std::move(rule.edit));
  return edits;
}

std::string line_of(const Edit& edit) {
  std::string line = edit.verb;
  for (const std::string& argument : edit.arguments) line += " " + shell_word(argument);
  return line;
}

}  // namespace tensorgraft::matching
