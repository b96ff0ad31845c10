#include "render/problems.h"

#include <array>

#include "audit/rendering.h"

namespace tensorgraft {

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

}  // namespace tensorgraft
