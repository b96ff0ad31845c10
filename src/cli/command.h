#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tensorgraft::cli {

enum ExitCode : unsigned char { exit_done = 0, exit_negative = 1, exit_trouble = 2 };

struct Flag {
  /// Without the dashes.
  std::string_view name;
  /// What help calls each of its values.
  std::vector<std::string_view> values;
  std::string_view help;
  char letter = 0;
  /// Puts it in the usage line.
  bool required = false;
};

struct FlagGroup {
  std::string_view title;
  std::vector<Flag> flags;
};

struct Arguments {
  struct Given {
    std::string name;
    std::vector<std::string> values;
  };

  std::vector<std::string> operands;
  /// In the order typed.
  std::vector<Given> flags;

  bool has(std::string_view flag) const;
  /// The value of each use of a flag that takes one.
  std::vector<std::string> all(std::string_view flag) const;
  /// Throws invalid_argument when the flag is given twice, with different values.
  std::optional<std::string> one(std::string_view flag) const;
};

struct CommandPlan;
/// A command either does its work at once, or returns a CommandPlan of what to write.
using Handler = ExitCode (*)(const Arguments& arguments);
using Planner = CommandPlan (*)(const Arguments& arguments);

/// Parsing, help and errors all derive from this one description.
struct Command {
  /// For a sub-command, both words: "embeddings ls".
  std::string_view name;
  std::string_view summary;
  /// Their names. The last may be "[NAME]", for none or one, or "[NAME...]", for any number.
  std::vector<std::string_view> operands;
  std::vector<FlagGroup> groups;
  std::string_view example;
  /// Empty for a command that only groups sub-commands.
  std::variant<Handler, Planner> action;
  std::span<const Command> subcommands{};
};

std::span<const Command> commands();

/// Empty when help was asked for. Throws invalid_argument.
std::optional<Arguments> parse(const Command& command, std::span<const std::string> words);

std::string usage_of(const Command& command);
std::string help_for(const Command& command);
std::string overview();

}  // namespace tensorgraft::cli
