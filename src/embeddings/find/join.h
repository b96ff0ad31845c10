#pragma once

#include <optional>

#include "embeddings/find/catalog.h"
#include "tensorgraft/embedding_tables.h"

namespace tensorgraft::embeddings {

/// Joins a variable's parts, in the order of order_by_id(). The checkpoint must be fully described.
/// Throws data_loss when a part is missing or does not fit the others.
Table join(const Checkpoint& checkpoint, const Variable& variable, std::optional<Strategy> stated);

/// `keys` are int32 or int64.
Tensor as_int64(const Tensor& keys);

}  // namespace tensorgraft::embeddings
