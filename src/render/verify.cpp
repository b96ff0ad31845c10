#include "tensorgraft/verify.h"

#include <algorithm>

#include "base/columns.h"
#include "base/format.h"
#include "base/text.h"
#include "render/html.h"
#include "render/notebook.h"
#include "render/problems.h"

namespace tensorgraft {
namespace {

bool is_sound(const Verification& result) { return result.problems.empty(); }

std::string verifications_json(std::span<const Verification> results) {
  JsonWriter json;
  json.begin_object().key("ok").boolean(std::ranges::all_of(results, is_sound));
  json.key("problems").begin_array();
  for (const Verification& result : results) write_problems(json, result.problems);
  json.end().key("checkpoints").begin_array();
  for (const Verification& result : results) {
    json.begin_object().key("path").string(result.path).key("ok").boolean(is_sound(result));
    json.key("sound_tensors").integer(result.tensors);
    json.key("checksums").boolean(result.has_checksums).end();
  }
  return json.end().end().finish();
}

std::string verdict_on(const Verification& result) {
  if (!result.examined) return "not checked";
  std::string verdict = counted(result.tensors, "tensor");
  if (!is_sound(result)) {
    verdict = formatted("{}, {} intact", counted(result.problems.size(), "problem"), verdict);
  }
  if (result.has_checksums) return is_sound(result) ? verdict + ", checksums match" : verdict;
  if (result.tensors == 0) return verdict;
  return verdict + "; it has no checksums, so a changed value would go unnoticed";
}

std::string verifications_text(std::span<const Verification> results, bool colored) {
  std::string text;
  for (const Verification& result : results) {
    text += is_sound(result) ? painted("ok ", Color::green, colored)
                             : painted("BAD", Color::red, colored);
    text += formatted("  {}: {}\n", printable(result.path), verdict_on(result));
    for (const Error& problem : result.problems) text += formatted("     {}\n", problem.what());
  }
  const auto first = std::ranges::find_if_not(results, is_sound);
  if (results.size() > 1 && first != results.end()) {
    const std::string summary = formatted(
        "Problems in {} of {}; the first is {}", std::ranges::count(results, false, is_sound),
        counted(results.size(), "checkpoint"), printable(first->path));
    text += painted(summary, Color::bold, colored) + "\n";
  }
  return text;
}

}  // namespace

std::string render_verifications(std::span<const Verification> results, Rendering rendering) {
  return rendering == Rendering::json
             ? verifications_json(results)
             : verifications_text(results, rendering == Rendering::colored_text);
}

std::string notebook_html(std::span<const Verification> results) {
  std::vector<const Error*> problems;
  for (const Verification& result : results) {
    for (const Error& problem : result.problems) problems.push_back(&problem);
  }
  HtmlFragment html(formatted("{} in {}", counted(problems.size(), "problem"),
                              counted(results.size(), "checkpoint")));
  html.add_table({{"file"}, {"tensor"}, {"problem"}}, problems.size(), [&](std::size_t i) {
    const Error& problem = *problems[i];
    return HtmlFragment::Row{{problem.file(), problem.tensor().value_or(""), problem.cause()},
                             Color::red};
  });
  html.add_table({{"checkpoint"}, {"verdict"}}, results.size(), [&](std::size_t i) {
    return HtmlFragment::Row{{results[i].path, verdict_on(results[i])}};
  });
  return html.finish();
}

}  // namespace tensorgraft
