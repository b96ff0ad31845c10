#pragma once

#include <string>

#include "base/json_writer.h"
#include "tensorgraft/audit.h"

namespace tensorgraft {

/// The checks, the suggestions and the choices, as whole lines. Empty for an empty audit.
std::string audit_text(const Audit& audit, bool colored);

/// Adds `ok`, `checks`, `suggestions` and `choices` to an object that the caller has begun.
/// `ok` is true when no check is open and the job has no other objection.
JsonWriter& write_audit(JsonWriter& json, const Audit& audit, bool is_otherwise_ok = true);

}  // namespace tensorgraft
