#pragma once

#include <functional>
#include <span>
#include <string>

#include "cli/command.h"

namespace tensorgraft::cli {

/// What differs between the native program and the command within Python.
struct Host {
  /// Called before a command that names a store or a cluster does anything. Null in Python.
  std::function<void()> hand_over{};
};

/// Runs a command line, without the program's name, and prints any error.
ExitCode run(std::span<const std::string> words, const Host& host);

}  // namespace tensorgraft::cli
