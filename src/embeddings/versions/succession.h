#pragma once

#include <span>
#include <string>
#include <vector>

#include "audit/auditor.h"
#include "embeddings/source_table.h"
#include "embeddings/store/history.h"

// The rules of the audit that compare a new version with the live one.

namespace tensorgraft::embeddings {

/// Whether the readers of the live version can go on with this one. `override_flags` has the flags
/// that make it live after a version whose export began later.
void check_succession(const Manifest& manifest, const History& history,
                      std::vector<std::string> override_flags, Auditor& auditor);

/// Whether an assumed strategy contradicts the live version's.
void check_strategies(std::span<const SourceTable> tables, const History& history,
                      Auditor& auditor);

}  // namespace tensorgraft::embeddings
