#pragma once

#include "embeddings/catalog.h"
#include "tensorgraft/embeddings.h"
#include "tensorgraft/error.h"

namespace tensorgraft::embeddings {

/// Throws data_loss when a part is missing or does not fit the others.
Table join(const Checkpoint& checkpoint, const Variable& variable, Strategy strategy);

/// For when no table is found. It says what `--table` could take instead.
Error no_tables(const Checkpoint& checkpoint);

}  // namespace tensorgraft::embeddings
