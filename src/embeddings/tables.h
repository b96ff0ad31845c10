#pragma once

#include <string>

#include "embeddings/catalog.h"
#include "tensorgraft/embeddings.h"

namespace tensorgraft::embeddings {

/// Throws data_loss when a part is missing or does not fit the others.
Table join(const Checkpoint& checkpoint, const Variable& variable, Strategy strategy);

/// For when no table is found: what `--table` could take instead.
std::string hint_for_tables(const Checkpoint& checkpoint);

}  // namespace tensorgraft::embeddings
