#include "audit/rendering.h"

#include "base/columns.h"
#include "base/format.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

/// A heading, and under it the first few of the tensors that it is about.
std::string headed(std::string_view label, Color color, std::string_view heading,
                   std::span<const std::string> tensors, bool colored) {
  const std::string text =
      formatted("{}: {}\n", painted(label, color, colored), printable(heading));
  return tensors.empty() ? text : formatted("{}  {}\n", text, some_of(tensors));
}

}  // namespace

std::string audit_text(const Audit& audit, bool colored) {
  std::string text;
  for (const Check& check : audit.checks)
    text += headed("check " + check.kind, Color::red, check.message, check.tensors, colored);
  if (!audit.suggestions.empty()) text += "To settle this, add:\n";
  for (const std::string& flag : audit.suggestions) text += formatted("  {}\n", printable(flag));
  for (const Choice& choice : audit.choices) {
    text += headed("choose", Color::yellow, choice.question, choice.tensors, colored);
    for (const auto& [flags, when] : choice.options)
      text += formatted("  {}\n      {}\n", printable(joined(flags, " ")), printable(when));
  }
  return text;
}

JsonWriter& write_audit(JsonWriter& json, const Audit& audit, bool is_otherwise_ok) {
  json.key("ok").boolean(is_otherwise_ok && audit.checks.empty()).key("checks").begin_array();
  for (const Check& check : audit.checks) {
    json.begin_object().key("kind").string(check.kind).key("tensors").strings(check.tensors);
    json.key("message").string(check.message).end();
  }
  json.end().key("suggestions").strings(audit.suggestions).key("choices").begin_array();
  for (const Choice& choice : audit.choices) {
    json.begin_object().key("tensors").strings(choice.tensors);
    json.key("question").string(choice.question).key("options").begin_array();
    for (const auto& [flags, when] : choice.options)
      json.begin_object().key("flags").strings(flags).key("when").string(when).end();
    json.end().end();
  }
  return json.end();
}

}  // namespace tensorgraft
