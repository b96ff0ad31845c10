#include "base/columns.h"
#include "base/format.h"
#include "base/names.h"
#include "cli/command.h"

namespace tensorgraft::cli {
namespace {

std::string spaced(std::span<const std::string_view> words) {
  std::string text;
  for (const std::string_view word : words) text.append(" ").append(word);
  return text;
}

std::string list_of(std::span<const Command> commands) {
  Columns columns({{}, {}});
  for (const Command& command : commands) {
    columns.add({formatted("  {}", last_segment(command.name, ' ')), std::string(command.summary)});
  }
  return columns.render(false);
}

}  // namespace

std::string usage_of(const Command& command) {
  std::string text = formatted("Usage: tensorgraft {}{}", command.name, spaced(command.operands));
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      if (!flag.required) continue;
      text += flag.letter != 0 ? formatted(" -{}", flag.letter) : formatted(" --{}", flag.name);
      text += spaced(flag.values);
    }
  }
  return text + " [OPTIONS]";
}

std::string help_for(const Command& command) {
  if (!command.subcommands.empty()) {
    return formatted("{}\n\nUsage: tensorgraft {} COMMAND ...\n\nCommands:\n{}", command.summary,
                     command.name, list_of(command.subcommands));
  }
  std::string text = formatted("{}\n\n{}\n", command.summary, usage_of(command));
  for (const FlagGroup& group : command.groups) {
    Columns columns({{}, {}});
    for (const Flag& flag : group.flags) {
      const std::string letter = flag.letter != 0 ? formatted("-{}, ", flag.letter) : "";
      columns.add({formatted("  {}--{}{}", letter, flag.name, spaced(flag.values)),
                   std::string(flag.help)});
    }
    text += formatted("\n{}:\n{}", group.title, columns.render(false));
  }
  return text + formatted("\nExample:\n  {}\n", command.example);
}

std::string overview() {
  return formatted(
      "Move trained weights from any checkpoint into any model.\n\n"
      "Usage: tensorgraft COMMAND ...\n\nCommands:\n{}\n"
      "`tensorgraft COMMAND --help` tells more, and `tensorgraft --version` the version.\n"
      "Exit codes: 0 done, 1 a negative answer, 2 trouble.\n",
      list_of(commands()));
}

}  // namespace tensorgraft::cli
