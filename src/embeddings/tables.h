#pragma once

#include "embeddings/catalog.h"
#include "tensorgraft/embeddings.h"
#include "tensorgraft/error.h"

namespace tensorgraft::embeddings {

/// Joins a variable's parts. Throws data_loss when a part is missing or does not fit the others.
Table join(const Checkpoint& checkpoint, const Variable& variable, Strategy strategy);

/// The error for a checkpoint without tables. It suggests matrices that `--table` could select.
Error no_tables(const Checkpoint& checkpoint);

}  // namespace tensorgraft::embeddings
