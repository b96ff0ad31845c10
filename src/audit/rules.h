#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "audit/auditor.h"
#include "tensor/segments.h"
#include "tensorgraft/checkpoint.h"

// The rules of the audit. Each reads the facts of what a job has planned, and knows no format.

namespace tensorgraft {

/// Whether the entry is a scale, an adapter or a factor of its weight.
bool gives_value(const Entry& entry);

void check_concern(const Concern& concern, Auditor& auditor);
/// Opens a check for each of Traits::concerns.
void check_concerns(const Checkpoint& checkpoint, Auditor& auditor);
/// The same as check_concerns(), for a job that `takes` only some of the tensors.
void check_concerns_of(const Checkpoint& checkpoint,
                       const std::function<bool(const Check&, const std::string&)>& takes,
                       Auditor& auditor);

/// `pieces` names the rank's pieces that the job would pass off as whole tensors.
void check_pieces(std::vector<std::string> pieces, Auditor& auditor);

/// A weight is wrong without the scales, adapters and factors that give it its value. `used` are
/// the entries whose values the job takes, and `unplaced` those for which it has no place.
void check_companions(std::span<const Entry* const> used, std::span<const Entry* const> unplaced,
                      Auditor& auditor);

/// What the casts of a write have destroyed. This alone is known only once the values are read.
void check_casts(const Overflows& overflows, Auditor& auditor);

}  // namespace tensorgraft
