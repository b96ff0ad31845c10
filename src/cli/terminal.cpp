#include "cli/terminal.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "base/columns.h"
#include "base/errors.h"
#include "base/text.h"
#include "base/units.h"
#include "io/descriptor.h"

namespace tensorgraft::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::array ending_signals{SIGINT, SIGTERM, SIGHUP};
/// A job that is over sooner shows no bar.
constexpr double quiet_seconds = 0.3;
constexpr std::size_t bar_columns = 24;

std::atomic<int> caught_signal = 0;
std::optional<Clock::time_point> progress_start;
std::uint64_t last_done_bytes = 0;
bool bar_is_shown = false;

bool is_terminal(int descriptor) {
  const char* terminal = std::getenv("TERM");
  return ::isatty(descriptor) == 1 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

bool is_colored(int descriptor) {
  return is_terminal(descriptor) && std::getenv("NO_COLOR") == nullptr;
}

void write_error_stream(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void clear_bar() {
  if (std::exchange(bar_is_shown, false)) write_error_stream("\r\x1b[K");
  progress_start.reset();
}

void print_message(std::string_view label, Color color, std::string_view message) {
  clear_bar();
  std::vector<std::string> lines;
  for (const std::string_view line : split(trimmed(message), '\n'))
    lines.push_back(printable(line));
  write_error_stream(
      formatted("{}: {}\n", painted(label, color, is_colored(STDERR_FILENO)), joined(lines, "\n")));
}

/// Leaves a signal alone that the caller ignores, as nohup does.
void handle_ending_signals(void (*handler)(int)) {
  for (const int signal : ending_signals) {
    if (std::signal(signal, handler) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

}  // namespace

bool results_are_colored() { return is_colored(STDOUT_FILENO); }

void print_result(std::string_view text) {
  clear_bar();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    // Python ignores this signal, for the sake of its sockets; a closed pipe still ends quietly.
    if (errno == EPIPE && std::signal(SIGPIPE, SIG_DFL) != SIG_ERR) std::raise(SIGPIPE);
    throw system_error("write the result", "stdout");
  }
}

void print_notes(std::span<const std::string> notes, std::string_view label) {
  for (const std::string& note : notes) print_message(label, Color::yellow, note);
}

void print_error(std::string_view message) { print_message("error", Color::red, message); }

void show_progress(const Progress& progress) {
  if (caught_signal != 0) throw Error(ErrorKind::cancelled, "cancelled");
  // A job of several passes counts each from 0.
  const bool new_pass = std::exchange(last_done_bytes, progress.done_bytes) > progress.done_bytes;
  if (!progress_start || new_pass) progress_start = Clock::now();
  const double seconds = std::chrono::duration<double>(Clock::now() - *progress_start).count();
  if (seconds < quiet_seconds || progress.done_bytes == 0 || !is_terminal(STDERR_FILENO)) return;
  const auto done = static_cast<double>(progress.done_bytes);
  const double share = done / static_cast<double>(progress.total_bytes);
  const auto left = static_cast<std::uint64_t>(seconds / share - seconds);
  std::string bar(static_cast<std::size_t>(share * bar_columns), '#');
  bar.resize(bar_columns, '-');
  write_error_stream(formatted("\r[{}] {} of {}, {}/s, {}:{:02} left\x1b[K", bar,
                               human_bytes(progress.done_bytes), human_bytes(progress.total_bytes),
                               human_bytes(static_cast<std::uint64_t>(done / seconds)), left / 60,
                               left % 60));
  bar_is_shown = true;
}

DeferredSignals::DeferredSignals() {
  handle_ending_signals([](int signal) { caught_signal = signal; });
}

DeferredSignals::~DeferredSignals() {
  handle_ending_signals(SIG_DFL);
  if (caught_signal == 0) return;
  clear_bar();
  std::raise(caught_signal);
}

}  // namespace tensorgraft::cli
