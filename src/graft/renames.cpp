#include "graft/renames.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/extras.h"

namespace tensorgraft {
namespace {

/// Each try costs a few passes over all names.
constexpr int most_tries = 12;
constexpr std::size_t candidates_per_try = 4;

std::string regex_for(std::string_view text) {
  std::string regex;
  for (const char c : text) {
    if (contains("\\.^$|?*+()[]{}", {&c, 1})) regex += '\\';
    regex += c;
  }
  return regex;
}

struct Rule {
  enum class Place : std::uint8_t { start, middle, end };
  Place place;
  std::string from;
  std::string to;

  std::optional<std::string> apply(std::string name) const {
    if (place == Place::start) {
      if (!name.starts_with(from)) return std::nullopt;
      return name.replace(0, from.size(), to);
    }
    if (place == Place::end) {
      if (!name.ends_with(from)) return std::nullopt;
      return name.replace(name.size() - from.size(), from.size(), to);
    }
    if (!contains(name, from)) return std::nullopt;
    for (std::size_t at = 0; (at = name.find(from, at)) != std::string::npos; at += to.size()) {
      name.replace(at, from.size(), to);
    }
    return name;
  }

  std::string flags() const {
    if (place != Place::start) {
      return formatted("--sub {} {}",
                       shell_word(regex_for(from) + (place == Place::end ? "$" : "")),
                       shell_word(to));
    }
    if (to.empty()) return "--strip-prefix " + shell_word(from);
    return formatted("--rename-prefix {} {}", shell_word(from), shell_word(to));
  }
};

/// The rules that turn one name into the other, the plainest first.
std::vector<Rule> rules_between(std::string_view from, std::string_view to, char separator) {
  const std::size_t tail = common_tail(from, to, {&separator, 1});
  from.remove_suffix(tail);
  to.remove_suffix(tail);
  std::vector<Rule> rules{{Rule::Place::start, std::string(from), std::string(to)}};
  const std::size_t same = std::ranges::mismatch(from, to).in1 - from.begin();
  const std::size_t head = from.substr(0, same).rfind(separator);
  if (head != std::string_view::npos) {
    rules.push_back({tail == 0 ? Rule::Place::end : Rule::Place::middle,
                     std::string(from.substr(head)), std::string(to.substr(head))});
  }
  return rules;
}

class Search {
 public:
  explicit Search(const Plan& plan) : plan_(plan), separator_(plan.target.traits().separator) {
    for (const Decision* decision : plan.listed) {
      if (decision->status == GraftStatus::missing)
        missing_.emplace(decision->target->name, decision);
      if (decision->source != nullptr) in_use_.push_back(decision->source->name);
    }
    for (const Entry& entry : plan.source.all_entries()) all_names_.push_back(entry.name);
    for (const Entry* entry : plan.unused) {
      if (entry->role == Role::weight) unused_.push_back({entry, entry->name});
    }
  }

  std::vector<SuggestedRename> run() {
    std::vector<SuggestedRename> found;
    // Tries that fail move on by more than one, so that one odd layer does not use them all up.
    const std::size_t stride = 1 + (missing_.size() / most_tries);
    std::size_t skip = 0;
    int tries = 0;
    for (const Decision* decision : plan_.listed) {
      if (!missing_.contains(decision->target->name)) continue;
      if (skip > 0) --skip;
      if (skip > 0) continue;
      if (++tries > most_tries) break;
      const std::optional<Rule> rule = best_rule_for(*decision->target);
      if (rule) found.push_back(accept(*rule));
      skip = rule ? 0 : stride;
    }
    return found;
  }

 private:
  struct Unused {
    const Entry* entry;
    /// After the rules found so far.
    std::string name;
  };

  std::vector<std::string> candidates_for(const Entry& target) const {
    Nearest nearest(target.name, candidates_per_try);
    std::vector<std::pair<std::size_t, const Unused*>> by_tail;
    for (const Unused& unused : unused_) {
      if (unused.entry->tensor.shape().size() != target.tensor.shape().size()) continue;
      nearest.consider(unused.name);
      const std::size_t tail = common_tail(unused.name, target.name, {&separator_, 1});
      if (tail > 0) by_tail.emplace_back(tail, &unused);
    }
    std::ranges::stable_sort(by_tail, std::greater(), [](const auto& item) { return item.first; });
    by_tail.resize(std::min(by_tail.size(), candidates_per_try));
    std::vector<std::string> candidates = nearest.names();
    for (const auto& [tail, unused] : by_tail) candidates.push_back(unused->name);
    return candidates;
  }

  /// How many missing tensors the rule gives a source of the same shape.
  std::size_t score(const Rule& rule) const {
    const auto changes = [&](const std::string& name) { return rule.apply(name).has_value(); };
    if (std::ranges::any_of(in_use_, changes)) return 0;
    return std::ranges::count_if(unused_, [&](const Unused& unused) {
      const auto missing = missing_.find(rule.apply(unused.name).value_or(""));
      return missing != missing_.end() &&
             missing->second->target->tensor.shape() == unused.entry->tensor.shape();
    });
  }

  bool makes_names_collide(const Rule& rule) const {
    std::unordered_set<std::string> taken;
    return std::ranges::any_of(all_names_, [&](const std::string& name) {
      return !taken.insert(rule.apply(name).value_or(name)).second;
    });
  }

  std::optional<Rule> best_rule_for(const Entry& target) const {
    std::optional<Rule> best;
    std::size_t best_score = 1;  // One pair alone is no pattern.
    for (const std::string& candidate : candidates_for(target)) {
      for (const Rule& rule : rules_between(candidate, target.name, separator_)) {
        const std::size_t rule_score = score(rule);
        if (rule_score <= best_score || makes_names_collide(rule)) continue;
        best = rule;
        best_score = rule_score;
      }
    }
    return best;
  }

  SuggestedRename accept(const Rule& rule) {
    SuggestedRename rename{rule.flags(), {}, {}};
    // Cutting the way to a training checkpoint's weights is what --root is for.
    const std::string node = weights_node_of(plan_.source);
    if (in_use_.empty() && !node.empty() && rule.place == Rule::Place::start && rule.to.empty() &&
        below(rule.from, node, separator_) && rule.from.ends_with(separator_)) {
      rename.flags = "--root " + shell_word(parent_of(rule.from, separator_));
      std::erase_if(unused_,
                    [&](const Unused& unused) { return !unused.name.starts_with(rule.from); });
    }
    for (Unused& unused : unused_) unused.name = rule.apply(unused.name).value_or(unused.name);
    for (std::string& name : all_names_) name = rule.apply(name).value_or(name);
    std::erase_if(unused_, [&](const Unused& unused) {
      const auto missing = missing_.find(unused.name);
      if (missing == missing_.end()) return false;
      pair_with(rename.outcomes.emplace_back(Decision{missing->second->target}), *unused.entry,
                false, Fill::zeros);
      rename.settles.push_back(missing->second);
      in_use_.push_back(unused.name);
      missing_.erase(missing);
      return true;
    });
    return rename;
  }

  const Plan& plan_;
  char separator_;
  std::unordered_map<std::string_view, const Decision*> missing_;
  /// Those of the source, after the rules found so far.
  std::vector<std::string> all_names_;
  std::vector<std::string> in_use_;
  std::vector<Unused> unused_;
};

}  // namespace

std::vector<SuggestedRename> suggest_renames(const Plan& plan) {
  if (plan.count(GraftStatus::missing) == 0) return {};
  return Search(plan).run();
}

}  // namespace tensorgraft
