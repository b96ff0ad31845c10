#include "cli/run.h"

#include <algorithm>
#include <functional>
#include <new>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "base/url.h"
#include "cli/options.h"
#include "formats/config_target.h"
#include "redis/url.h"
#include "render/problems.h"
#include "tensorgraft/audit.h"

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

bool names_store_or_cluster(const Command& command, const Arguments& arguments) {
  const auto is_in_store = [](const std::string& word) {
    return is_url(word) && !redis::has_redis_scheme(word);
  };
  for (std::size_t i = 0; i < arguments.operands.size(); ++i) {
    const bool is_server = i < command.operands.size() && command.operands[i] == "URL";
    if (!is_server && is_in_store(arguments.operands[i])) return true;
  }
  return std::ranges::any_of(arguments.flags, [&](const Arguments::Given& flag) {
    return flag.name == ray_flag.name || std::ranges::any_of(flag.values, is_in_store);
  });
}

bool has_config_as_target(const Command& command, const Arguments& arguments) {
  const bool is_operand = !command.operands.empty() && command.operands.back() == "TARGET";
  const std::optional<std::string> target =
      is_operand ? arguments.operands.back() : arguments.one("into");
  return target && !is_url(*target) && config_alone(Path(*target));
}

/// This comes before any input is opened, since a pipe can be read only once.
void hand_over_if_needed(const Command& command, const Arguments& arguments, const Host& host) {
  if (names_store_or_cluster(command, arguments))
    host.hand_over("URLs and --ray need", "'.[remote]', or '.[ray]'");
  if (has_config_as_target(command, arguments))
    host.hand_over("a config without weights needs transformers and", ". torch transformers");
}

/// `words` start with one of the commands, which `help` lists.
ExitCode dispatch(std::span<const std::string> words, std::span<const Command> among,
                  const std::function<std::string()>& help, const Host& host) {
  if (words.empty()) throw invalid_argument("no command is given.\n\n{}", help());
  if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    const Command* topic = words.size() > 1 ? &command_named(words[1], among) : nullptr;
    if (topic && words.size() > 2 && !topic->subcommands.empty())
      topic = &command_named(words[2], topic->subcommands);
    print_result(topic ? help_for(*topic) : help());
    return exit_done;
  }
  const Command& command = command_named(words[0], among);
  if (!command.subcommands.empty()) {
    return dispatch(words.subspan(1), command.subcommands, [&] { return help_for(command); }, host);
  }
  if (const auto arguments = parse(command, words.subspan(1))) {
    if (host.hand_over) hand_over_if_needed(command, *arguments, host);
    const Handler* handler = std::get_if<Handler>(&command.action);
    return handler ? (*handler)(*arguments) : run_planned(command, *arguments, host.connect);
  }
  print_result(help_for(command));
  return exit_done;
}

/// A URL in the wrong place is quoted like any other word, and may hold a password.
std::string without_secrets(std::string message, std::span<const std::string> words) {
  const auto erase = [&](std::string_view secret, std::size_t kept) {
    const std::string shown = printable(secret);
    for (std::size_t at = 0; (at = message.find(shown, at)) != std::string::npos; at += kept) {
      message.erase(at + kept, shown.size() - kept);
    }
  };
  for (const std::string_view word : words) {
    const std::size_t start = word.find("://");
    if (start == std::string_view::npos) continue;
    const SplitUrl url("http" + std::string(word.substr(start)));
    if (url.tail.size() > 1) erase(url.tail, 0);
    // Redis takes the last `@`, so that a password needs no escapes.
    const std::size_t end =
        redis::has_redis_scheme(word) ? word.rfind('@') + 1 : start + 3 + url.login.size();
    if (end > start + 3) erase(word.substr(start, end - start), 3);
  }
  return message;
}

/// The same error, with no password from the command line in any of its parts.
Error without_secrets(const Error& error, std::span<const std::string> words) {
  Error clean(error.kind(), without_secrets(error.cause(), words));
  clean.in_file(without_secrets(error.file(), words));
  if (const auto& tensor = error.tensor()) clean.in_tensor(without_secrets(*tensor, words));
  if (const auto offset = error.offset()) clean.at_offset(*offset);
  return clean;
}

/// A person reads the error on stderr. With --json, a program also gets it on stdout.
void report_error(const Error& error, std::span<const std::string> words) {
  print_error(error.what());
  // The words are searched because the error may be that they do not parse.
  const auto flags_end = std::ranges::find(words, "--");
  if (std::find(words.begin(), flags_end, "--json") == flags_end) return;
  try {
    print_result(error_json(error));
  } catch (const Error& failure) {
    if (failure.cause() != error.cause()) print_error(failure.what());
  }
}

}  // namespace

ExitCode run(std::span<const std::string> words, const Host& host) {
  try {
    if (words.empty() || words[0] != "--version")
      return dispatch(words, commands(), overview, host);
    print_result("tensorgraft " TENSORGRAFT_VERSION "\n");
    return exit_done;
  } catch (const CheckError& error) {
    report_error(error, words);
    return exit_negative;
  } catch (const Error& error) {
    report_error(without_secrets(error, words), words);
  } catch (const std::bad_alloc&) {
    report_error(limit_exceeded("out of memory"), words);
  } catch (const std::exception& error) {
    report_error(without_secrets(internal_error("{}", error.what()), words), words);
  }
  return exit_trouble;
}

std::pair<TaskRunner, std::string> plan_tasks(std::span<const std::string> words) {
  const Command* command = nullptr;
  for (auto among = commands(); !among.empty(); among = command->subcommands) {
    command = &command_named(words.front(), among);
    words = words.subspan(1);
  }
  const std::optional<Arguments> arguments = parse(*command, words);
  if (!arguments) throw worker_disagrees();
  const auto [plan, identity] = plan_for_cluster(*command, *arguments);
  if (!plan.job.task_runner) throw worker_disagrees();
  return {plan.job.task_runner(), identity};
}

}  // namespace tensorgraft::cli
