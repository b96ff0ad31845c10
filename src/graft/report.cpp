#include "graft/report.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/columns.h"
#include "base/format.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/units.h"
#include "graft/findings.h"
#include "graft/renames.h"
#include "match/rules.h"
#include "tensorgraft/match.h"

namespace tensorgraft {
namespace {

constexpr std::size_t most_findings = 8;
constexpr std::size_t most_suggestions = 16;

constexpr std::array<std::pair<GraftStatus, Color>, 5> statuses{{
    {GraftStatus::restored, Color::green},
    {GraftStatus::resized, Color::yellow},
    {GraftStatus::kept, Color::none},
    {GraftStatus::missing, Color::red},
    {GraftStatus::mismatch, Color::red},
}};

/// Never rounds to all or nothing unless it is.
std::string percentage(double share) {
  const double shown = share > 0 && share < 1 ? std::clamp(share, 0.001, 0.999) : share;
  return formatted("{:.1f}%", 100 * shown);
}

std::string heading(std::string_view title, std::size_t count, Color color, bool colored) {
  return painted(formatted("{:<9} {}", title, with_commas(count)), color, colored) + "\n";
}

std::string section(std::span<const Finding> findings, GraftStatus status, bool colored) {
  std::string text;
  std::size_t shown = 0;
  std::size_t hidden = 0;
  for (const Finding& finding : findings) {
    if (finding.status != status) continue;
    if (++shown > most_findings) {
      hidden += finding.tensors;
      continue;
    }
    text += formatted("  {:>5}  {}\n         {}\n", with_commas(finding.tensors), finding.label,
                      painted(finding.cause, Color::dim, colored));
  }
  if (hidden > 0)
    text += formatted("  {:>5}  more; --json lists every tensor\n", with_commas(hidden));
  return text;
}

/// Those that the lines on the target's tensors do not account for already.
std::vector<std::string> unexplained(const Graft& graft, const Plan& plan) {
  std::set<std::string_view> mismatched;
  for (const Decision* decision : plan.listed) {
    if (decision->source != nullptr) mismatched.insert(decision->source->name);
  }
  std::vector<std::string> names = graft.unused();
  std::erase_if(names, [&](const std::string& name) {
    return plan.target.find(name) != nullptr || mismatched.contains(name);
  });
  return names;
}

/// A user's edits come before the inferred ones, so they never see the names that those leave.
std::vector<SuggestedRename> renames_for(const Plan& plan, Inference inference) {
  if (inference == Inference::applied_rules) return {};
  return suggest_renames(plan);
}

/// Flags that settle the graft when all are added. None when nothing would be restored even then.
std::vector<std::string> suggestions_for(const Plan& plan, std::span<const Finding> findings) {
  std::vector<std::string> flags;
  bool needs_partial = false;
  for (const Finding& finding : findings) {
    if (finding.status != GraftStatus::missing && finding.status != GraftStatus::mismatch) continue;
    needs_partial |= finding.remedies.empty();
    for (const std::string& remedy : finding.remedies) {
      if (std::ranges::count(flags, remedy) > 0) continue;
      if (remedy == partial_flag || flags.size() == most_suggestions) {
        needs_partial = true;
      } else {
        flags.push_back(remedy);
      }
    }
  }
  const auto only_excludes = [](const std::string& flag) { return flag.starts_with("--exclude"); };
  if (plan.taken() == 0 && std::ranges::all_of(flags, only_excludes)) return {};
  if (needs_partial) flags.emplace_back(partial_flag);
  return flags;
}

/// The rules that `match` would add, and how many of the tensors that fail they give a source.
struct Inferred {
  std::vector<std::string> rules;
  std::size_t settles = 0;
};

Inferred infer_rules(const Plan& plan) {
  const Match match(plan.source, plan.target, {.use_values = false});
  Inferred inferred;
  for (const MatchedPair& pair :
       match.edits().empty() ? std::vector<MatchedPair>() : match.pairs()) {
    const Entry& entry = plan.target.at(pair.target);
    const GraftStatus status = plan.decisions[&entry - plan.target.all_entries().data()].status;
    const bool fails = status == GraftStatus::missing || status == GraftStatus::mismatch;
    // `--resize` is the plainer way to a larger vocabulary.
    if (fails && entry.role == Role::weight &&
        (pair.op != MatchOp::resize || pair.sources[0] != pair.target)) {
      ++inferred.settles;
    }
  }
  for (const Edit& edit : inferred.settles > 0 ? match.edits() : std::vector<Edit>())
    inferred.rules.push_back(matching::line_of(edit));
  return inferred;
}

/// Empty where the flags of advice_to_add_flags() do as much, in about as few lines.
std::string advice_to_infer(const Plan& plan, std::span<const SuggestedRename> renames) {
  const Inferred inferred = infer_rules(plan);
  std::size_t by_flags = 0;
  for (const SuggestedRename& rename : renames)
    by_flags += std::ranges::count_if(rename.outcomes, &Decision::takes_source);
  const bool is_shorter =
      inferred.settles == by_flags && inferred.rules.size() + 1 < renames.size();
  if (inferred.settles <= by_flags && !is_shorter) return "";
  std::string text =
      formatted("\nThese rules would give {} of them a source:\n", with_commas(inferred.settles));
  for (std::size_t i = 0; i < std::min(inferred.rules.size(), most_suggestions); ++i)
    text += "  " + inferred.rules[i] + "\n";
  if (inferred.rules.size() > most_suggestions)
    text += formatted("  and {} more\n", with_commas(inferred.rules.size() - most_suggestions));
  return text + "Add --auto to apply them. `tensorgraft match` writes them, with their evidence.\n";
}

std::string advice_to_add_flags(const Plan& plan, std::span<const Finding> findings) {
  const std::vector<std::string> flags = suggestions_for(plan, findings);
  if (flags.empty()) {
    return "\nNothing would be restored. Make the names match with edits such as --rename-prefix, "
           "or with --map;\n`tensorgraft tree` shows the names of each side.\n";
  }
  std::string text = "\nTo settle this, check and add:\n";
  for (const std::string& flag : flags) text += "  " + flag + "\n";
  if (flags.back() == partial_flag) {
    return text +
           "--partial keeps the target's values wherever no edit, --map or --resize helps.\n";
  }
  return plan.taken() > 0 ? text + "or add --partial to keep the target's values for these.\n"
                          : text;
}

}  // namespace

std::string text_report(const Graft& graft, const Plan& plan, Inference inference, bool colored) {
  const std::vector<SuggestedRename> renames = renames_for(plan, inference);
  const std::vector<Finding> findings = findings_of(plan, renames);
  std::string text =
      painted(formatted("{} of {} from the source: coverage {} of the weights",
                        with_commas(plan.taken()), counted(plan.listed.size(), "tensor"),
                        percentage(graft.coverage())),
              Color::bold, colored) +
      "\n";
  for (const auto& [status, color] : statuses) {
    if (plan.count(status) == 0) continue;
    text += heading(name_of(status), plan.count(status), color, colored);
    text += section(findings, status, colored);
  }
  const auto list = [&](std::string_view title, std::span<const std::string> names,
                        std::string_view why) {
    if (names.empty()) return;
    text += heading(title, names.size(), Color::yellow, colored);
    text += formatted("         {}\n         {}\n", some_of(names, 4),
                      painted(why, Color::dim, colored));
  };
  list("left out", graft.left_out(), "the target is a spec, which has no values to keep");
  list("unused", unexplained(graft, plan), "in the source, with no place in the target");
  if (graft.ok()) return text;
  if (inference != Inference::not_asked) {
    return text + advice_to_add_flags(plan, findings) +
           "`tensorgraft match` lists any candidates that --auto left undecided.\n";
  }
  const std::string advice = advice_to_infer(plan, renames);
  return text + (advice.empty() ? advice_to_add_flags(plan, findings) : advice);
}

std::string json_report(const Graft& graft, const Plan& plan, Inference inference) {
  JsonWriter json;
  json.begin_object().key("ok").boolean(graft.ok()).key("coverage").real(graft.coverage());
  json.key("counts").begin_object();
  for (const auto& [status, color] : statuses)
    json.key(name_of(status)).integer(plan.count(status));
  json.end().key("tensors").begin_array();
  for (const GraftedTensor& tensor : graft.tensors()) {
    json.begin_object()
        .key("name")
        .string(tensor.name)
        .key("status")
        .string(name_of(tensor.status));
    json.key("source");
    tensor.source ? json.string(*tensor.source) : json.null();
    json.key("detail").string(tensor.detail).end();
  }
  json.end().key("unused").strings(graft.unused()).key("left_out").strings(graft.left_out());
  json.key("warnings").strings(graft.warnings());
  std::vector<std::string> suggestions;
  std::vector<std::string> rules;
  if (!graft.ok()) {
    suggestions = suggestions_for(plan, findings_of(plan, renames_for(plan, inference)));
    if (inference == Inference::not_asked) rules = infer_rules(plan).rules;
  }
  json.key("suggestions").strings(suggestions).key("rules").strings(rules);
  return json.end().finish();
}

}  // namespace tensorgraft
