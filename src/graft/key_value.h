#pragma once

#include "graft/plan.h"

// Hash tables, whose rows are found by key and whose length is whatever training made it.

namespace tensorgraft {

/// `T-values` for any column of a table, such as `T-keys`. Null if there is no such entry.
const Entry* values_of_table(const Checkpoint& checkpoint, const Entry& column);

/// Whether a tensor of the target takes a source of any length. A filled table from keys to indices
/// does not: it is the new model's vocabulary.
bool takes_any_length(const Checkpoint& target, const Entry& entry);

/// The source, with each table that the target has in another number of parts spread over those,
/// under the target's names. Reads the keys. A table stays as it is when they do not show its rule.
Checkpoint with_tables_spread(const Checkpoint& source, const Checkpoint& target,
                              const GraftOptions& options);

/// Doubts the parts that come from a table with another number of them.
void doubt_unspread_tables(Plan& plan);

}  // namespace tensorgraft
