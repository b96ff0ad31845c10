#include "graft/report/report.h"

#include <algorithm>
#include <array>
#include <utility>

#include "audit/rendering.h"
#include "base/columns.h"
#include "base/format.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/extras.h"
#include "graft/report/edited.h"
#include "graft/report/findings.h"

namespace tensorgraft {
namespace {

constexpr std::size_t most_findings = 8;
constexpr std::size_t most_suggestions = 16;

constexpr std::array statuses{GraftStatus::restored, GraftStatus::resized, GraftStatus::kept,
                              GraftStatus::missing, GraftStatus::mismatch};

std::string heading(std::string_view title, std::size_t count, Color color, bool colored) {
  return painted(formatted("{:<9} {}", title, with_commas(count)), color, colored) + "\n";
}

/// A glob is shown only if it is exact, since people paste it.
std::string label_of(const Finding& finding, const Plan& plan) {
  const Decisions& decisions = finding.decisions;
  std::string label = printable(shown_name(*decisions[0]->target));
  if (decisions.size() == 2) {
    label += ", " + printable(shown_name(*decisions[1]->target));
  } else if (decisions.size() > 2) {
    const std::vector<GlobGroup> groups = group_by_scope(decisions, plan);
    const bool has_one_glob = groups.size() == 1 && groups[0].globs.size() == 1;
    label = has_one_glob ? printable(groups[0].globs[0])
                         : formatted("{} and {} more", label, with_commas(decisions.size() - 1));
  }
  const std::size_t slots = finding.tensors - decisions.size();
  return slots > 0 ? formatted("{} (with {})", label, counted(slots, "slot")) : label;
}

std::string section(const Plan& plan, std::span<const Finding> findings, GraftStatus status,
                    bool colored) {
  std::string text;
  std::size_t shown = 0;
  std::size_t hidden = 0;
  for (const Finding& finding : findings) {
    if (finding.status != status) continue;
    if (++shown > most_findings) {
      hidden += finding.tensors;
      continue;
    }
    text += formatted("  {:>5}  {}\n         {}\n", with_commas(finding.tensors),
                      label_of(finding, plan), painted(finding.cause, Color::dim, colored));
    if (!finding.evidence.empty())
      text +=
          formatted("         {}\n", painted("evidence: " + finding.evidence, Color::dim, colored));
  }
  if (hidden > 0)
    text += formatted("  {:>5}  more; --json lists every tensor\n", with_commas(hidden));
  return text;
}

void write_tensors(JsonWriter& json, const Graft& graft) {
  json.key("tensors").begin_array();
  for (const GraftedTensor& tensor : graft.tensors()) {
    json.begin_object().key("name").string(tensor.name);
    json.key("status").string(name_of(tensor.status)).key("source");
    tensor.source ? json.string(*tensor.source) : json.null();
    json.key("detail").string(tensor.detail).key("evidence").string(tensor.evidence).end();
  }
  json.end();
}

void write_edited(JsonWriter& json, const Plan& plan) {
  json.key("edited").begin_array();
  for (const auto& [name, origins, change] : edited_tensors(plan)) {
    json.begin_object().key("name").string(name).key("origins").strings(origins);
    json.key("change").string(change).end();
  }
  json.end();
}

std::string advice_text(const Graft& graft, const Plan& plan, const Counsel& counsel,
                        bool colored) {
  Audit audit = graft.audit();
  const std::size_t suggestions = audit.suggestions.size();
  if (suggestions > most_suggestions) {
    audit.suggestions.resize(most_suggestions);
    audit.suggestions.push_back(
        formatted("and {} more, which --json lists", with_commas(suggestions - most_suggestions)));
  }
  const Audit choices{.choices = std::exchange(audit.choices, {})};
  std::string text = audit_text(audit, colored);
  for (const std::string& condition : counsel.conditions)
    text += painted(condition, Color::dim, colored) + "\n";
  text += audit_text(choices, colored);
  if (text.empty()) {
    if (const std::string node = weights_node_of(plan.source); !node.empty())
      return formatted("Nothing would be restored: in the source {}.\n", root_hint(node));
    return "Nothing would be restored. Make the names match with edits such as --rename-prefix, "
           "or with --map;\n`tensorgraft tree` shows the names of each side.\n";
  }
  if (!counsel.rules.empty())
    text += "--auto applies the edits that `tensorgraft match` is sure of.\n";
  if (plan.taken() > 0 && std::ranges::any_of(plan.listed, &Decision::is_unsettled))
    text += "--partial keeps the target's values for all that is missing or mismatched.\n";
  return text;
}

}  // namespace

Color color_of(GraftStatus status) {
  constexpr std::array colors{Color::green, Color::yellow, Color::none, Color::red, Color::red};
  return colors.at(static_cast<std::size_t>(status));
}

std::string shown_coverage(const Graft& graft) {
  const double share = graft.coverage();
  const double shown = share > 0 && share < 1 ? std::clamp(share, 0.001, 0.999) : share;
  return formatted("{:.1f}%", 100 * shown);
}

std::string graft_summary(const Graft& graft) {
  const auto taken = std::ranges::count_if(graft.tensors(), [](const GraftedTensor& tensor) {
    return tensor.status == GraftStatus::restored || tensor.status == GraftStatus::resized;
  });
  return formatted("{} of {} from the source: coverage {} of the weights", with_commas(taken),
                   counted(graft.tensors().size(), "tensor"), shown_coverage(graft));
}

std::string text_report(const Graft& graft, const Plan& plan, const Inference* inference,
                        const Counsel& counsel, bool colored) {
  const std::vector<Finding> findings = findings_of(plan, inference);
  std::string text = painted(graft_summary(graft), Color::bold, colored) + "\n";
  for (const GraftStatus status : statuses) {
    if (plan.count(status) == 0) continue;
    text += heading(name_of(status), plan.count(status), color_of(status), colored);
    text += section(plan, findings, status, colored);
  }
  const auto list = [&](std::string_view title, std::span<const std::string> names,
                        std::string_view why) {
    if (names.empty()) return;
    text += heading(title, names.size(), Color::yellow, colored);
    text += formatted("         {}\n         {}\n", some_of(names, 4),
                      painted(why, Color::dim, colored));
  };
  list("left out", graft.left_out(), "the target is a spec, which has no values to keep");
  list("unused", unplaced_names(plan), "in the source, with no place in the target");
  if (!graft.ok()) return text + "\n" + advice_text(graft, plan, counsel, colored);
  for (const std::string& note : plan.notes)
    text += painted(printable(note), Color::dim, colored) + "\n";
  return text;
}

std::string json_report(const Graft& graft, const Plan& plan, const Counsel& counsel) {
  JsonWriter json;
  write_audit(json.begin_object(), graft.audit(), graft.ok());
  json.key("coverage").real(graft.coverage()).key("counts").begin_object();
  for (const GraftStatus status : statuses) json.key(name_of(status)).integer(plan.count(status));
  write_tensors(json.end(), graft);
  write_edited(json, plan);
  json.key("unused").strings(graft.unused()).key("left_out").strings(graft.left_out());
  json.key("notes").strings(plan.notes).key("conditions").strings(counsel.conditions);
  json.key("warnings").strings(graft.warnings()).key("rules").strings(counsel.rules);
  return json.end().finish();
}

}  // namespace tensorgraft
