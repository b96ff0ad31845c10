#include "cli/commands.h"

namespace tensorgraft::cli {

std::span<const Command> commands() {
  static const std::vector<Command> table{
      ls_command(),          tree_command(),  show_command(),    stats_command(),
      verify_command(),      diff_command(),  report_command(),  convert_command(),
      graft_command(),       match_command(), average_command(), embeddings_command(),
      completions_command(),
  };
  return table;
}

}  // namespace tensorgraft::cli
