#include "graft/findings.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/box.h"
#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "graft/result.h"
#include "tensor/impl.h"

namespace tensorgraft {
namespace {

/// A remedy with more globs than this is no help.
constexpr std::size_t most_globs = 4;
/// Findings past these are not shown, so they get no costly look for nearest names.
constexpr std::size_t most_explained = 16;

/// Items by key, in the order in which the keys first appear.
template <typename Item, typename Key>
std::vector<std::vector<Item>> group_by(const std::vector<Item>& items, const Key& key_of) {
  std::map<std::string, std::size_t> positions;
  std::vector<std::vector<Item>> groups;
  for (const Item& item : items) {
    const auto [position, is_new] = positions.emplace(key_of(item), groups.size());
    if (is_new) groups.emplace_back();
    groups[position->second].push_back(item);
  }
  return groups;
}

std::string with_stars_for_numbers(std::string_view name) {
  std::string pattern;
  for (const char c : name) {
    if (!is_digit(c) || !pattern.ends_with('*')) pattern += is_digit(c) ? '*' : c;
  }
  return pattern;
}

/// What all names start with, a star, and what they all end in, cut at segments.
std::string common_glob(std::span<const std::string> names, char separator) {
  if (names.size() == 1) return names[0];
  std::string numbered = with_stars_for_numbers(names[0]);
  if (std::ranges::all_of(names,
                          [&](auto& name) { return with_stars_for_numbers(name) == numbered; })) {
    return numbered;
  }
  std::string_view head = names[0];
  std::string_view tail = names[0];
  std::size_t shortest = head.size();
  for (const std::string& name : names) {
    while (!name.starts_with(head)) head.remove_suffix(1);
    while (!name.ends_with(tail)) tail.remove_prefix(1);
    shortest = std::min(shortest, name.size());
  }
  head = head.substr(0, head.rfind(separator) + 1);
  tail = tail.substr(std::min(tail.find(separator), tail.size()));
  return formatted("{}*{}", head, head.size() + tail.size() > shortest ? "" : tail);
}

bool looks_like_output_layer(std::string_view name) {
  const std::string lower = lowercase(name);
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"logit", "head", "output", "classifier", "softmax",
                                              "decoder"},
      [&](std::string_view word) { return contains(lower, word); });
}

std::string shape_change(const Decision& decision) {
  return formatted("{} -> {}", to_string(decision.from().shape()),
                   to_string(decision.target->tensor.shape()));
}

std::string describe_resize(const Decision& decision) {
  const Shape& from = decision.from().shape();
  const Shape& to = decision.target->tensor.shape();
  std::string text = shape_change(decision);
  bool grows = false;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    const std::string unit = axis == 0 ? "row" : "column";
    if (decision.tokens && axis == decision.token_axis) {
      const std::int64_t shared = decision.tokens->shared();
      text += formatted(", {} moved by token, {} dropped, {} new", counted(shared, unit),
                        std::max<std::int64_t>(from[axis] - shared, 0), to[axis] - shared);
      grows |= to[axis] > shared;
      continue;
    }
    if (from[axis] == to[axis]) continue;
    text += formatted(", {} {}", counted(std::abs(to[axis] - from[axis]), unit),
                      to[axis] > from[axis] ? "added" : "cut");
    if (axis > 1) text += formatted(" on axis {}", axis);
    grows |= to[axis] > from[axis];
  }
  if (!grows) return text;
  if (decision.fill == Fill::mean) return text + " (the mean)";
  if (decision.fill == Fill::init) return text + " (initial values)";
  const bool is_output =
      decision.target->role == Role::weight && looks_like_output_layer(decision.target->name);
  return text + (is_output ? " (zeros; for an output layer, try --fill mean)" : " (zeros)");
}

std::string describe_shapes(const Decision& decision) {
  const Shape& from = decision.from().shape();
  const Shape& to = decision.target->tensor.shape();
  std::string text =
      formatted("{} in the source, {} in the target", to_string(from), to_string(to));
  if (from.size() != to.size()) return text + ": the rank differs";
  return std::ranges::is_permutation(from, to) ? text + ": it looks transposed" : text;
}

bool resize_would_settle(const Decision& decision) {
  if (decision.cause != Cause::shape || !can_resize(decision.from(), decision.target->tensor))
    return false;
  const Shape& from = decision.from().shape();
  const Shape& to = decision.target->tensor.shape();
  return !std::ranges::is_permutation(from, to);
}

std::string status_and_cause(const Decision* decision) {
  return std::string(name_of(decision->status)) + detail_of(*decision);
}

class Findings {
 public:
  explicit Findings(const Plan& plan) : plan_(plan), separator_(plan.target.traits().separator) {
    for (const Decision* decision : plan.listed) {
      if (follows_its_variable(*decision)) ++followers_[decision->variable];
    }
  }

  std::vector<Finding> run(std::span<const SuggestedRename> renames) {
    std::set<const Decision*> settled;
    for (const SuggestedRename& rename : renames) {
      settled.insert(rename.settles.begin(), rename.settles.end());
      for (const Decision& outcome : rename.outcomes) sourced_.push_back(&outcome);
    }
    for (const Decision* decision : plan_.listed) {
      if (decision->source != nullptr) sourced_.push_back(decision);
    }
    for (const SuggestedRename& rename : renames) add_renamed(rename);
    Group missing;
    Group others;
    for (const Decision* decision : plan_.listed) {
      if (settled.contains(decision) || follows_its_variable(*decision)) continue;
      if (decision->status == GraftStatus::missing) {
        missing.push_back(decision);
      } else if (!detail_of(*decision).empty()) {
        others.push_back(decision);
      }
    }
    add_missing(missing);
    for (const Group& group : group_by(others, status_and_cause)) add_other(group);
    return std::move(findings_);
  }

 private:
  using Group = std::vector<const Decision*>;

  static bool follows_its_variable(const Decision& decision) {
    const Decision* variable = decision.variable;
    return variable != nullptr && !variable->target->implied &&
           variable->status == decision.status && decision.status != GraftStatus::restored &&
           (decision.status != GraftStatus::kept || decision.flag == variable->flag);
  }

  static std::vector<std::string> names_of(const Group& group) {
    std::vector<std::string> names;
    for (const Decision* decision : group) names.push_back(decision->target->name);
    return names;
  }

  Finding& add(const Group& group, std::string cause) {
    std::size_t slots = 0;
    for (const Decision* decision : group) slots += followers_[decision];
    std::string label = label_for(names_of(group), separator_);
    if (slots > 0) label += formatted(" (with {})", counted(slots, "slot"));
    return findings_.emplace_back(
        Finding{group[0]->status, group.size() + slots, std::move(label), std::move(cause)});
  }

  void add_renamed(const SuggestedRename& rename) {
    Group misfits;
    for (const Decision& outcome : rename.outcomes) {
      if (!outcome.takes_source()) misfits.push_back(&outcome);
    }
    std::string cause = formatted("the source has them under other names, such as {}",
                                  in_quotes(rename.outcomes[0].source->name));
    if (!misfits.empty()) cause += formatted(", {} with another shape or dtype", misfits.size());
    Finding& finding = add(rename.settles, cause);
    finding.remedies = {rename.flags};
    for (const Group& group : group_by(misfits, status_and_cause)) {
      if (finding.remedies.size() > most_explained) break;
      finding.remedies.push_back(remedy_for_mismatch(group));
    }
  }

  void add_other(const Group& group) {
    Finding& finding = add(group, detail_of(*group[0]));
    if (finding.status != GraftStatus::mismatch || findings_.size() > 4 * most_explained) return;
    finding.remedies = {remedy_for_mismatch(group)};
  }

  std::string remedy_for_mismatch(const Group& group) const {
    const bool resize = resize_would_settle(*group[0]);
    return flags_for(resize ? "--resize" : "--exclude", names_of(group),
                     [&](const Decision& other) {
                       // Resizing does nothing to a tensor that fits.
                       if (resize)
                         return other.cause == Cause::shape && !resize_would_settle(other);
                       return other.takes_source() || resize_would_settle(other);
                     });
  }

  /// Groups by the largest node of which nothing has a source: a whole new layer, say.
  void add_missing(const Group& missing) {
    std::set<std::string_view> partly_sourced;
    for (const Decision* decision : missing.empty() ? Group() : sourced_) {
      std::string_view node = decision->target->name;
      while (!(node = parent_of(node, separator_)).empty() && partly_sourced.insert(node).second) {
      }
    }
    const auto glob_of = [&](const Decision* decision) {
      const std::string& name = decision->target->name;
      for (std::size_t end = 0; (end = name.find(separator_, end + 1)) != std::string::npos;) {
        if (!partly_sourced.contains(name.substr(0, end))) return name.substr(0, end + 1) + "*";
      }
      return name;
    };
    const auto key_of = [&](const Decision* decision) {
      return with_stars_for_numbers(glob_of(decision));
    };
    for (const Group& group : group_by(missing, key_of)) {
      Finding& finding = add(group, detail_of(*group[0]));
      if (findings_.size() > most_explained) continue;
      std::vector<std::string> globs;
      for (const Group& node : group_by(group, glob_of)) globs.push_back(glob_of(node[0]));
      if (globs.size() == 1 && group.size() > 1) finding.label = printable(globs[0]);
      finding.cause += nearest_to(*group[0]->target);
      finding.remedies = {flags_for("--exclude", globs, [](const Decision&) { return true; })};
    }
  }

  /// An unused name is the likelier one.
  std::string nearest_to(const Entry& target) const {
    Nearest nearest(target.name, 2);
    for (const Entry* entry : plan_.unused) {
      if (entry->role == target.role) nearest.consider(entry->name);
    }
    for (const Entry& entry :
         nearest.names().empty() ? plan_.source.entries() : std::span<const Entry>()) {
      if (entry.role == target.role) nearest.consider(entry.name);
    }
    const std::vector<std::string> names = nearest.names();
    return names.empty() ? "" : "; nearest: " + some_of(names);
  }

  /// `flag` with the fewest globs that cover `names` and no tensor that has a source and
  /// `is_harmed`. Where there are too many, --partial.
  template <typename Predicate>
  std::string flags_for(std::string_view flag, const std::vector<std::string>& names,
                        const Predicate& is_harmed) const {
    const auto is_safe = [&](const std::string& glob) {
      return std::ranges::none_of(sourced_, [&](const Decision* other) {
        return is_harmed(*other) && glob_matches(glob, other->target->name);
      });
    };
    std::vector<std::string> numbered;
    for (const auto& alike : group_by(names, with_stars_for_numbers)) {
      numbered.push_back(common_glob(alike, separator_));
    }
    for (std::vector<std::string> globs : {{common_glob(names, separator_)}, numbered, names}) {
      if (globs.size() > most_globs || (globs[0] == "*" && numbered.size() <= most_globs)) continue;
      if (globs != names && !std::ranges::all_of(globs, is_safe)) continue;
      for (std::string& glob : globs) glob = formatted("{} {}", flag, shell_word(glob));
      return joined(globs, " ");
    }
    return std::string(partial_flag);
  }

  const Plan& plan_;
  char separator_;
  /// For a variable, how many of its slots are reported with it.
  std::map<const Decision*, std::size_t> followers_;
  /// Those that have a source, and those that the suggested renames would bring about.
  Group sourced_;
  std::vector<Finding> findings_;
};

}  // namespace

std::string detail_of(const Decision& decision) {
  const DType to = decision.target->tensor.dtype();
  switch (decision.cause) {
    case Cause::requested: return "by " + decision.flag;
    case Cause::step: return "a step counter; --include-global-step takes the source's";
    case Cause::optimizer_state_absent: return "optimizer state that the source lacks";
    case Cause::variable_not_restored: return "slots of variables that are not restored";
    case Cause::variable_uncertain:
      return "positional optimizer state: whose slot it is is uncertain, so it is not taken by "
             "name";
    case Cause::no_slot_restored: return "optimizer counters, which come only with slots";
    case Cause::absent: return "not in the source";
    case Cause::dtype:
      return formatted("{} in the source, {} in the target; only floats are cast",
                       name_of(decision.from().dtype()), name_of(to));
    case Cause::shape: return describe_shapes(decision);
    case Cause::tied_sources_differ:
      return "tied in the target, but their sources differ; --drop one from the source";
    case Cause::vocabulary:
      if (decision.from().impl().has_scales()) return "it is quantized, so its rows cannot move";
      return formatted("{} does not fit vocabularies of {} -> {} tokens, blank lines included",
                       shape_change(decision), decision.tokens->old_size(),
                       decision.tokens->new_size());
    case Cause::none: break;
  }
  std::vector<std::string> changes;
  if (decision.status == GraftStatus::resized) changes.push_back(describe_resize(decision));
  if (decision.source != nullptr && decision.from().dtype() != to) {
    changes.push_back(
        formatted("cast from {} to {}", name_of(decision.from().dtype()), name_of(to)));
  }
  return joined(changes, ", ");
}

std::string label_for(std::span<const std::string> names, char separator) {
  const std::string glob = common_glob(names, separator);
  if (names.size() == 2) return printable(names[0]) + ", " + printable(names[1]);
  if (glob != "*") return printable(glob);
  return formatted("{} and {} more", printable(names[0]), names.size() - 1);
}

std::vector<Finding> findings_of(const Plan& plan, std::span<const SuggestedRename> renames) {
  return Findings(plan).run(renames);
}

}  // namespace tensorgraft
