#include "match/rules/rules_text.h"

#include <algorithm>
#include <unordered_map>

#include "base/box.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "edit/verbs.h"
#include "formats/hub_cache.h"
#include "io/path.h"
#include "match/model/numbered.h"

namespace tensorgraft::matching {
namespace {

constexpr std::size_t line_width = 100;

struct Family {
  std::string_view first;
  std::size_t count = 0;
};

/// Names that differ only in their numbers, in the order of their first.
std::vector<Family> families_of(std::span<const std::string> names) {
  std::vector<Family> families;
  std::unordered_map<std::uint64_t, std::size_t> by_form;
  for (const std::string& name : names) {
    const auto [found, is_new] = by_form.try_emplace(hash_without_numbers(name), families.size());
    if (is_new) families.push_back({name});
    ++families[found->second].count;
  }
  return families;
}

std::string label_of(const Family& family) {
  if (family.count == 1) return printable(family.first);
  return formatted("{} and {} like it", printable(family.first), with_commas(family.count - 1));
}

std::string listing(std::string_view title, std::span<const std::string> names,
                    const Checkpoint& checkpoint) {
  constexpr std::size_t most_lines = 12;
  if (names.empty()) return "";
  std::string text = formatted("\n# {} ({}):\n", title, with_commas(names.size()));
  const std::vector<Family> families = families_of(names);
  for (const Family& family : std::span(families).first(std::min(families.size(), most_lines)))
    text += formatted("#   {}  {}\n", label_of(family),
                      to_string(checkpoint.at(family.first).tensor.shape()));
  return families.size() > most_lines ? text + "#   and more; --json lists them all\n" : text;
}

/// Each run of rules with the same evidence comes under one heading.
std::string section(std::span<const Rule> rules, std::string_view heading, std::string_view mark) {
  std::string text;
  const std::string* evidence = nullptr;
  for (const Rule& rule : rules) {
    if (evidence == nullptr || *evidence != rule.evidence)
      text += "\n" + comment(formatted("{}: {}.", heading, rule.evidence));
    evidence = &rule.evidence;
    text.append(mark).append(line_of(rule.edit));
    text += rule.tensors > 1 ? formatted("  # {}\n", counted(rule.tensors, "tensor")) : "\n";
  }
  return text;
}

/// The rules of each option that go at one end of the file, as comments.
std::string alternatives(std::span<const MatchChoice> choices,
                         std::vector<Edit> MatchChoice::Option::* end) {
  std::vector<Rule> rules;
  for (const MatchChoice& choice : choices) {
    for (const MatchChoice::Option& option : choice.options) {
      for (const Edit& edit : option.*end)
        rules.push_back({edit, 0, formatted("{}. Add these if {}", choice.question, option.when)});
    }
  }
  return section(rules, "Choice", "# ");
}

}  // namespace

std::string comment(std::string_view text) {
  std::string lines = "#";
  std::size_t width = 1;
  for (const std::string_view word : split(text, ' ')) {
    if (width > 1 && width + 1 + word.size() > line_width) {
      lines += "\n#  ";
      width = 3;
    }
    lines.append(" ").append(word);
    width += 1 + word.size();
  }
  return lines + "\n";
}

std::string sure_rules_text(std::span<const Edit> given, std::span<const Rule> rules,
                            std::string_view between) {
  std::string text = given.empty() ? "" : "\n# Before matching.\n";
  for (Edit edit : given) {
    // A rules file finds other files beside itself, and may be saved anywhere.
    if (has_path(edit))
      edit.arguments[0] = hub_cache::resolved(Path(edit.arguments[0])).absolute().text();
    text += line_of(edit) + "\n";
  }
  return text.append(between) + section(rules, "Evidence", "");
}

std::string summary_of(std::span<const std::string> names) {
  constexpr std::size_t most_families = 2;
  const std::vector<Family> families = families_of(names);
  if (families.size() > most_families)
    return formatted("{} and {} more", printable(names[0]), with_commas(names.size() - 1));
  return families.size() == 1 ? label_of(families[0])
                              : label_of(families[0]) + ", " + label_of(families[1]);
}

std::string rules_text(const Match& match, const Checkpoint& source, const Checkpoint& target,
                       std::span<const Edit> given, const RuleSet& rules) {
  std::string text = comment(match.summary() + ".");
  for (const std::string& warning : match.warnings()) text += comment("Check: " + warning + ".");
  text +=
      sure_rules_text(given, rules.sure, alternatives(rules.choices, &MatchChoice::Option::first));
  text += alternatives(rules.choices, &MatchChoice::Option::last);
  std::vector<Rule> undecided;
  for (const MatchCandidate& candidate : rules.candidates) {
    for (const Edit& edit : candidate.edits)
      undecided.push_back({edit, candidate.targets.size(),
                           candidate.when.empty() ? candidate.doubt
                                                  : formatted("{}. Take these if {}",
                                                              candidate.doubt, candidate.when)});
  }
  text += section(undecided, "Undecided", "# ");
  return text + listing("In the target, with no sure source", match.unmatched(), target) +
         listing("In the source, and not used", match.unused(), source);
}

}  // namespace tensorgraft::matching
