#include "cli/commands.h"

namespace tensorgraft::cli {

std::span<const Command> commands() {
  static const std::vector<Command> table{
      ls_command(), tree_command(), convert_command(), graft_command(), embeddings_command(),
  };
  return table;
}

}  // namespace tensorgraft::cli
