#include <algorithm>
#include <csignal>
#include <functional>
#include <new>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/terminal.h"

namespace tensorgraft::cli {
namespace {

const Command& command_named(const std::string& name, std::span<const Command> among) {
  Nearest nearest(name);
  for (const Command& command : among) {
    if (last_segment(command.name, ' ') == name) return command;
    nearest.consider(last_segment(command.name, ' '));
  }
  const std::string see = formatted(
      "See `{} --help`", trimmed(formatted("tensorgraft {}", parent_of(among[0].name, ' '))));
  throw invalid_argument("unknown command {}", in_quotes(name))
      .with_hint(nearest.names().empty() ? see : nearest.hint());
}

/// `words` start with one of the commands, which `help` lists.
ExitCode dispatch(std::span<const std::string> words, std::span<const Command> among,
                  const std::function<std::string()>& help) {
  if (words.empty()) throw invalid_argument("no command is given.\n\n{}", help());
  if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    print_result(words.size() > 1 ? help_for(command_named(words[1], among)) : help());
    return exit_done;
  }
  const Command& command = command_named(words[0], among);
  if (!command.subcommands.empty()) {
    return dispatch(words.subspan(1), command.subcommands, [&] { return help_for(command); });
  }
  if (const auto arguments = parse(command, words.subspan(1))) return command.run(*arguments);
  print_result(help_for(command));
  return exit_done;
}

/// A URL in the wrong place is quoted like any other word, and may hold a password.
std::string without_logins(std::string message, std::span<const std::string> words) {
  for (const std::string_view word : words) {
    const std::size_t start = word.find("://");
    const std::size_t end = word.rfind('@');
    if (end == std::string_view::npos || start > end) continue;
    const std::string login = printable(word.substr(start, end + 1 - start));
    for (std::size_t at = 0; (at = message.find(login, at)) != std::string::npos; ++at) {
      message.replace(at, login.size(), "://");
    }
  }
  return message;
}

}  // namespace
}  // namespace tensorgraft::cli

int main(int argc, char** argv) {
  namespace cli = tensorgraft::cli;
  // Past `ulimit -f`, fail the write and clear up, rather than die.
  std::signal(SIGXFSZ, SIG_IGN);
  const std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  try {
    if (words.empty() || words[0] != "--version")
      return cli::dispatch(words, cli::commands(), cli::overview);
    cli::print_result("tensorgraft " TENSORGRAFT_VERSION "\n");
    return cli::exit_done;
  } catch (const std::bad_alloc&) {
    cli::print_error("out of memory");
  } catch (const std::exception& error) {
    cli::print_error(cli::without_logins(error.what(), words));
  }
  return cli::exit_trouble;
}
