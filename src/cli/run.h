#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "cli/plan.h"

namespace tensorgraft::cli {

/// What differs between the native program and the command within Python.
struct Host {
  /// Called before a command that needs Python does anything. Null in Python. The arguments are for
  /// the error without Python: what needs it, and the words for `pip install`.
  std::function<void(std::string_view need, std::string_view packages)> hand_over{};
  /// Null in the native program.
  Connect connect{};
};

/// Runs a command line, without the program's name, and prints any error.
ExitCode run(std::span<const std::string> words, const Host& host);

/// For a worker: the tasks of the job that the driver planned from this command line, and the
/// job's Cluster::identity as it is seen here.
std::pair<TaskRunner, std::string> plan_tasks(std::span<const std::string> words);

}  // namespace tensorgraft::cli
