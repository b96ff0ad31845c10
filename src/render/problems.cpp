#include "render/problems.h"

#include <algorithm>
#include <array>

#include "audit/rendering.h"
#include "base/columns.h"
#include "base/format.h"
#include "base/text.h"
#include "tensorgraft/verify.h"

namespace tensorgraft {
namespace {

bool is_sound(const Verification& result) { return result.problems.empty(); }

std::string problems_json(std::span<const Verification> results) {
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
    verdict = formatted("{}, {} without any", counted(result.problems.size(), "problem"), verdict);
  }
  if (result.has_checksums) return is_sound(result) ? verdict + ", checksums match" : verdict;
  if (result.tensors == 0) return verdict;
  return verdict + "; it has no checksums, so a changed value would go unnoticed";
}

std::string problems_text(std::span<const Verification> results, bool colored) {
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

const char* name_of(ErrorKind kind) {
  static constexpr std::array names{
      "not_found",      "invalid_argument", "data_loss", "unimplemented",
      "limit_exceeded", "already_exists",   "io",        "cancelled",
      "internal"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string error_json(const Error& error) {
  JsonWriter json;
  json.begin_object();
  if (const auto* stopped = dynamic_cast<const CheckError*>(&error))
    return write_audit(json, stopped->audit()).end().finish();
  json.key("ok").boolean(false).key("error").begin_object();
  json.key("kind").string(name_of(error.kind())).key("file");
  (error.file().empty() ? json.null() : json.string(error.file())).key("tensor");
  const std::optional<std::string>& tensor = error.tensor();
  (tensor ? json.string(*tensor) : json.null()).key("message").string(error.what());
  return json.end().end().finish();
}

void write_problems(JsonWriter& json, std::span<const Error> problems) {
  for (const Error& problem : problems) {
    json.begin_object().key("file").string(problem.file()).key("tensor");
    const std::optional<std::string>& tensor = problem.tensor();
    tensor ? json.string(*tensor) : json.null();
    json.key("cause").string(problem.cause()).end();
  }
}

std::string render_verifications(std::span<const Verification> results, Rendering rendering) {
  return rendering == Rendering::json
             ? problems_json(results)
             : problems_text(results, rendering == Rendering::colored_text);
}

}  // namespace tensorgraft
