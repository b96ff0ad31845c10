#include "graft/report.h"

#include <algorithm>
#include <array>

#include "audit/rendering.h"
#include "base/columns.h"
#include "base/format.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/units.h"
#include "graft/findings.h"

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

/// Shows 0% and 100% only when they are exact.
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
    if (!finding.evidence.empty())
      text +=
          formatted("         {}\n", painted("evidence: " + finding.evidence, Color::dim, colored));
  }
  if (hidden > 0)
    text += formatted("  {:>5}  more; --json lists every tensor\n", with_commas(hidden));
  return text;
}

std::string advice_text(const Graft& graft, const Plan& plan, std::span<const std::string> rules,
                        bool colored) {
  Audit audit = graft.audit();
  const std::size_t suggestions = audit.suggestions.size();
  if (suggestions > most_suggestions) {
    audit.suggestions.resize(most_suggestions);
    audit.suggestions.push_back(
        formatted("and {} more, which --json lists", with_commas(suggestions - most_suggestions)));
  }
  std::string text = audit_text(audit, colored);
  if (text.empty()) {
    return "Nothing would be restored. Make the names match with edits such as --rename-prefix, "
           "or with --map;\n`tensorgraft tree` shows the names of each side.\n";
  }
  if (!rules.empty()) text += "--auto applies the edits that `tensorgraft match` is sure of.\n";
  if (plan.taken() > 0 && std::ranges::any_of(plan.listed, is_unsettled))
    text += "--partial keeps the target's values for all that is missing or mismatched.\n";
  return text;
}

}  // namespace

std::string text_report(const Graft& graft, const Plan& plan, const Inference* inference,
                        std::span<const std::string> rules, bool colored) {
  const std::vector<Finding> findings = findings_of(plan, inference);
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
  list("unused", unplaced_names(plan, false), "in the source, with no place in the target");
  return graft.ok() ? text : text + "\n" + advice_text(graft, plan, rules, colored);
}

std::string json_report(const Graft& graft, const Plan& plan, std::span<const std::string> rules) {
  JsonWriter json;
  write_audit(json.begin_object(), graft.audit(), graft.ok())
      .key("coverage")
      .real(graft.coverage());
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
    json.key("detail").string(tensor.detail).key("evidence").string(tensor.evidence).end();
  }
  json.end().key("unused").strings(graft.unused()).key("left_out").strings(graft.left_out());
  return json.key("warnings").strings(graft.warnings()).key("rules").strings(rules).end().finish();
}

}  // namespace tensorgraft
