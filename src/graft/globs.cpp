#include "graft/globs.h"

#include <algorithm>
#include <unordered_set>

#include "audit/auditor.h"
#include "base/format.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/labels.h"
#include "checkpoint/lookup.h"
#include "graft/advice/inference.h"
#include "match/model/numbered.h"
#include "match/rules/rules.h"

namespace tensorgraft {
namespace {

/// Trying a wide glob costs a pass over the target's names, so only this many groups get one.
constexpr std::size_t most_wide_globs = 64;

/// `h.*.w` for `h.12.w`.
std::string with_stars_for_numbers(std::string_view name) {
  std::string pattern;
  for (char previous = 0; const char c : name) {
    if (!is_digit(c) || !is_digit(previous)) pattern += is_digit(c) ? '*' : c;
    previous = c;
  }
  return pattern;
}

/// `h.*.fc1` for `h.0.fc1` and `h.1.fc1`. The names must differ in their numbers alone.
std::string with_stars_for_differing_numbers(std::span<const std::string> names) {
  const std::string& first = names[0];
  const std::vector<std::string_view> own = matching::numbers_in(first);
  std::vector<bool> differs(own.size());
  for (const std::string& name : names) {
    const std::vector<std::string_view> numbers = matching::numbers_in(name);
    if (numbers.size() != own.size()) return with_stars_for_numbers(first);
    for (std::size_t i = 0; i < own.size(); ++i) differs[i] = differs[i] || numbers[i] != own[i];
  }
  std::string pattern = first;
  for (std::size_t i = own.size(); i-- > 0;) {
    if (differs[i]) pattern.replace(own[i].data() - first.data(), own[i].size(), "*");
  }
  return pattern;
}

/// `h.?.out` and `h.??.out`, for when `h.*.out` would also take `h.0.attention.out`.
std::vector<std::string> with_marks_for_digits(std::vector<std::string> names) {
  for (std::string& name : names) std::ranges::replace_if(name, is_digit, '?');
  std::ranges::sort(names, {}, &std::string::size);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

/// One glob that matches all the names, and perhaps others.
std::string common_glob(std::span<const std::string> names, char separator) {
  if (names.size() == 1) return names[0];
  std::string numbered = with_stars_for_numbers(names[0]);
  if (std::ranges::all_of(names,
                          [&](auto& name) { return with_stars_for_numbers(name) == numbered; })) {
    return numbered;
  }
  // What all names start with, a star, and what they all end in, cut at segments.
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

}  // namespace

Flags flags_of(std::span<const Edit> edits) {
  Flags flags;
  for (const Edit& edit : without_resizes(edits)) flags.push_back("--" + matching::line_of(edit));
  return flags;
}

std::vector<std::string> target_names(const Decisions& decisions) {
  std::vector<std::string> names;
  for (const Decision* decision : decisions) names.push_back(decision->target->name);
  return names;
}

const std::string& shown_name(const Entry& entry) {
  return facts_of(entry).label.empty() ? entry.name : facts_of(entry).label;
}

std::string summary_of(std::span<const std::string> names, char separator) {
  const std::string glob = common_glob(names, separator);
  if (names.size() == 2) return printable(names[0]) + ", " + printable(names[1]);
  if (glob != "*") return printable(glob);
  return formatted("{} and {} more", printable(names[0]), names.size() - 1);
}

std::vector<GlobGroup> group_by_scope(const Decisions& decisions, const Plan& plan) {
  if (decisions.empty()) return {};
  const char separator = plan.target.traits().separator;
  std::unordered_set<const Entry*> own;
  for (const Decision* decision : decisions) {
    own.insert(decision->target);
    for (const Entry* tied : plan.target.tied_to(*decision->target)) own.insert(tied);
  }
  // A glob also selects by labels, and by tied names that are not stored.
  std::vector<std::string_view> others;
  std::unordered_set<std::string_view> shared_scopes;
  std::unordered_set<std::string_view> shared_labels;
  for (const Entry& other : plan.target.all_entries()) {
    const std::string& leader = leader_of(other);
    if (own.contains(&other) || is_bookkeeping(other) ||
        (!leader.empty() && own.contains(plan.target.find(leader))))
      continue;
    const std::string& label = facts_of(other).label;
    if (!label.empty()) shared_labels.insert(label);
    for (const std::string* name : {&other.name, &label}) {
      if (name->empty()) continue;
      std::string_view scope = parent_of(others.emplace_back(*name), separator);
      while (!scope.empty() && shared_scopes.insert(scope).second)
        scope = parent_of(scope, separator);
    }
  }
  const auto name_of = [&](const Decision* decision) {
    const Entry& target = *decision->target;
    return chosen_label(target).empty() || shared_labels.contains(facts_of(target).label)
               ? target.name
               : facts_of(target).label;
  };
  const auto scope_of = [&](const Decision* decision) {
    const std::string name = name_of(decision);
    for (std::size_t end = 0; (end = name.find(separator, end + 1)) != std::string::npos;) {
      if (!shared_scopes.contains(name.substr(0, end)))
        return escape_glob(name.substr(0, end + 1)) + "*";
    }
    return escape_glob(name);
  };
  const auto series_of = [&](const Decision* one) { return with_stars_for_numbers(scope_of(one)); };
  std::vector<GlobGroup> groups;
  for (const Decisions& series : group_by(decisions, series_of)) {
    std::vector<std::string>& globs = groups.emplace_back(GlobGroup{series, {}}).globs;
    std::vector<std::string> scopes;
    for (const Decisions& scope : group_by(series, scope_of)) {
      scopes.push_back(scope_of(scope[0]));
      globs.push_back(scope.size() > 1 ? scopes.back() : escape_glob(name_of(scope[0])));
    }
    if (globs.size() == 1 || groups.size() > most_wide_globs) continue;
    const auto takes_others = [&](const std::string& glob) {
      return std::ranges::any_of(others,
                                 [&](std::string_view name) { return glob_matches(glob, name); });
    };
    for (const auto& wide :
         {std::vector{with_stars_for_differing_numbers(scopes)}, with_marks_for_digits(scopes)}) {
      if (wide.size() < globs.size() && std::ranges::none_of(wide, takes_others)) globs = wide;
    }
  }
  return groups;
}

Flags flags_for(std::string_view flag, const Decisions& decisions, const Plan& plan,
                std::string_view value, std::span<const std::string> operands) {
  Flags flags;
  for (const GlobGroup& group : group_by_scope(decisions, plan)) {
    for (const std::string& glob : group.globs) {
      std::string& text =
          flags.emplace_back(formatted("{} {}", flag, shell_word(glob + std::string(value))));
      for (const std::string& operand : operands) text += " " + shell_word(operand);
    }
  }
  return flags;
}

Flags accept_flags_for(std::string_view kind, const Decisions& decisions, const Plan& plan) {
  Flags flags;
  for (const GlobGroup& group : group_by_scope(decisions, plan)) {
    for (const std::string& glob : group.globs) flags.push_back(accept_flag(kind, glob));
  }
  return flags;
}

}  // namespace tensorgraft
