#pragma once

#include "cli/command.h"

namespace tensorgraft::cli {

Command ls_command();
Command tree_command();
Command convert_command();
Command graft_command();
Command embeddings_command();

}  // namespace tensorgraft::cli
