#include "graft/groups.h"

#include <algorithm>
#include <unordered_set>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

/// Trying a wide glob costs a pass over the target's names, so only this many groups get one.
constexpr std::size_t most_wide_globs = 64;

/// `h.*.w` for `h.12.w`.
std::string with_stars_for_numbers(std::string_view name) {
  std::string pattern;
  for (const char c : name) {
    if (!is_digit(c) || !pattern.ends_with('*')) pattern += is_digit(c) ? '*' : c;
  }
  return pattern;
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

std::vector<std::string> target_names(const Decisions& decisions) {
  std::vector<std::string> names;
  for (const Decision* decision : decisions) names.push_back(decision->target->name);
  return names;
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
  const std::unordered_set<const Decision*> own(decisions.begin(), decisions.end());
  std::vector<std::string_view> others;
  std::unordered_set<std::string_view> shared_scopes;
  for (const Decision* other : plan.listed) {
    if (own.contains(other) || own.contains(other->variable)) continue;
    std::string_view scope = parent_of(others.emplace_back(other->target->name), separator);
    while (!scope.empty() && shared_scopes.insert(scope).second)
      scope = parent_of(scope, separator);
  }
  const auto scope_of = [&](const Decision* decision) {
    const std::string& name = decision->target->name;
    for (std::size_t end = 0; (end = name.find(separator, end + 1)) != std::string::npos;) {
      if (!shared_scopes.contains(name.substr(0, end))) return name.substr(0, end + 1) + "*";
    }
    return name;
  };
  const auto series_of = [&](const Decision* one) { return with_stars_for_numbers(scope_of(one)); };
  std::vector<GlobGroup> groups;
  for (const Decisions& series : group_by(decisions, series_of)) {
    std::vector<std::string>& globs = groups.emplace_back(GlobGroup{series, {}}).globs;
    for (const Decisions& scope : group_by(series, scope_of))
      globs.push_back(scope.size() > 1 ? scope_of(scope[0]) : scope[0]->target->name);
    const std::string wide = series_of(series[0]);
    const auto matches = [&](std::string_view name) { return glob_matches(wide, name); };
    if (globs.size() > 1 && groups.size() <= most_wide_globs &&
        std::ranges::none_of(others, matches))
      globs = {wide};
  }
  return groups;
}

std::vector<std::string> flags_for(std::string_view flag, const Decisions& decisions,
                                   const Plan& plan) {
  std::vector<std::string> flags;
  for (const GlobGroup& group : group_by_scope(decisions, plan)) {
    for (const std::string& glob : group.globs)
      flags.push_back(formatted("{} {}", flag, shell_word(glob)));
  }
  return flags;
}

}  // namespace tensorgraft
