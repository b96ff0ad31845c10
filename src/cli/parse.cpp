// The one file that includes CLI11, which is slow to compile.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "cli/command.h"

namespace tensorgraft::cli {
namespace {

using Declared = std::map<const CLI::Option*, const Flag*>;

Declared declare(CLI::App& app, const Command& command) {
  Declared declared;
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      std::string names = formatted("--{}", flag.name);
      if (flag.letter != 0) names += formatted(",-{}", flag.letter);
      CLI::Option* option =
          flag.values.empty()
              ? app.add_flag(names)->disable_flag_override()
              : app.add_option(names)->type_size(static_cast<int>(flag.values.size()));
      if (!flag.values.empty())
        option->type_name(
            joined(std::vector<std::string>(flag.values.begin(), flag.values.end()), " "));
      declared[option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)] = &flag;
    }
  }
  return declared;
}

/// CLI11 keeps values by option; edits need them in the order typed.
std::vector<Arguments::Given> in_order_typed(const CLI::App& app, const Declared& declared) {
  std::vector<Arguments::Given> given;
  std::map<const CLI::Option*, std::size_t> taken;
  for (const CLI::Option* option : app.parse_order()) {
    const Flag& flag = *declared.at(option);
    const std::size_t index = taken[option]++;
    if (flag.values.empty() || index % flag.values.size() == 0)
      given.push_back({std::string(flag.name), {}});
    if (!flag.values.empty()) given.back().values.push_back(option->results().at(index));
  }
  return given;
}

/// Operands are taken from what CLI11 leaves, as it would split a word such as `[a,b]`.
std::vector<std::string> operands_of(const CLI::App& app, const Command& command,
                                     const Declared& declared) {
  std::vector<std::string> operands;
  bool flags_ended = false;
  for (const std::string& word : app.remaining()) {
    if (flags_ended || word.size() < 2 || word[0] != '-' || is_digit(word[1])) {
      operands.push_back(word);
    } else if (word == "--") {
      flags_ended = true;
    } else {
      Nearest nearest(word.substr(0, word.find('=')));
      for (const auto& [option, flag] : declared) nearest.consider(formatted("--{}", flag->name));
      // One letter is near to any short name.
      const bool has_likely_name = word.size() > 2 && !nearest.names().empty();
      throw invalid_argument("unknown flag {}", in_quotes(word))
          .with_hint(has_likely_name ? nearest.hint() : usage_of(command));
    }
  }
  return operands;
}

void check_count(const Command& command, std::span<const std::string> operands) {
  const std::size_t most = command.operands.size();
  const std::size_t required = most - (command.operands.back().starts_with('[') ? 1 : 0);
  if (operands.size() < required) {
    throw invalid_argument("{} is missing. Example:\n  {}", command.operands[operands.size()],
                           command.example);
  }
  if (!command.operands.back().ends_with("...]") && operands.size() > most) {
    throw invalid_argument(
        "unexpected argument {}. If it came from a glob, put the glob in quotes.\n{}",
        in_quotes(operands[most]), usage_of(command));
  }
}

}  // namespace

bool Arguments::has(std::string_view flag) const {
  return std::ranges::count(flags, flag, &Given::name) > 0;
}

std::vector<std::string> Arguments::all(std::string_view flag) const {
  std::vector<std::string> values;
  for (const Given& given : flags) {
    if (given.name == flag) values.push_back(given.values.at(0));
  }
  return values;
}

std::optional<std::string> Arguments::one(std::string_view flag) const {
  const std::vector<std::string> values = all(flag);
  if (values.empty()) return std::nullopt;
  if (std::ranges::count(values, values[0]) != std::ssize(values)) {
    throw invalid_argument("--{} is given more than once", flag);
  }
  return values[0];
}

std::optional<Arguments> parse(const Command& command, std::span<const std::string> words) {
  CLI::App app;
  app.allow_extras();
  const Declared declared = declare(app, command);
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw invalid_argument("{}. See `tensorgraft {} --help`", printable(error.what()),
                           command.name);
  }
  Arguments arguments{operands_of(app, command, declared), in_order_typed(app, declared)};
  check_count(command, arguments.operands);
  return arguments;
}

}  // namespace tensorgraft::cli
