#pragma once

#include "cli/command.h"
#include "tensorgraft/embedding_tables.h"

// The flags that say what the `embeddings` commands take from a checkpoint.

namespace tensorgraft::cli {

FlagGroup table_flags();
embeddings::Selection selection_of(const Arguments& arguments);

}  // namespace tensorgraft::cli
