#pragma once

#include "cli/command.h"

namespace tensorgraft::cli {

Command ls_command();
Command tree_command();
Command show_command();
Command stats_command();
Command verify_command();
Command diff_command();
Command average_command();
Command report_command();
Command convert_command();
Command graft_command();
Command match_command();
Command embeddings_command();
Command completions_command();

}  // namespace tensorgraft::cli
