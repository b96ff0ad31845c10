#include <algorithm>
#include <csignal>
#include <new>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/terminal.h"

namespace tensorgraft::cli {
namespace {

const Command& command_named(const std::string& name) {
  Nearest nearest(name);
  for (const Command& command : commands()) {
    if (command.name == name) return command;
    nearest.consider(command.name);
  }
  throw invalid_argument("unknown command {}", in_quotes(name))
      .with_hint(nearest.names().empty() ? "See `tensorgraft --help`" : nearest.hint());
}

ExitCode dispatch(std::span<const std::string> words) {
  if (words.empty()) throw invalid_argument("no command is given.\n\n{}", overview());
  if (words[0] == "--version") {
    print_result("tensorgraft " TENSORGRAFT_VERSION "\n");
  } else if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    print_result(words.size() > 1 ? help_for(command_named(words[1])) : overview());
  } else {
    const Command& command = command_named(words[0]);
    if (const auto arguments = parse(command, words.subspan(1))) return command.run(*arguments);
    print_result(help_for(command));
  }
  return exit_done;
}

}  // namespace
}  // namespace tensorgraft::cli

int main(int argc, char** argv) {
  namespace cli = tensorgraft::cli;
  // Past `ulimit -f`, fail the write and clear up, rather than die.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return cli::dispatch(std::vector<std::string>(argv + std::min(argc, 1), argv + argc));
  } catch (const std::bad_alloc&) {
    cli::print_error("out of memory");
  } catch (const std::exception& error) {
    cli::print_error(error.what());
  }
  return cli::exit_trouble;
}
