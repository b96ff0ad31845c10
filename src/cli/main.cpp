#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <functional>

#include "base/errors.h"
#include "cli/run.h"

namespace {

/// The same command within Python. pip installs it beside this program, bound to the Python of
/// that environment.
constexpr const char* python_command = "tensorgraft-python";

[[noreturn]] void hand_over(char** argv, std::string_view need, std::string_view packages) {
  std::error_code ignored;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename(python_command);
  if (beside.is_absolute()) ::execv(beside.c_str(), argv);
  ::execvp(python_command, argv);
  throw tensorgraft::unimplemented(
      "{} the Python package, and its `{}` is not on the PATH. In a clone of tensorgraft, run: pip "
      "install {}",
      need, python_command, packages);
}

}  // namespace

int main(int argc, char** argv) {
  // Past `ulimit -f`, fail the write and clear up, rather than die.
  std::signal(SIGXFSZ, SIG_IGN);
#ifdef M_MMAP_THRESHOLD
  // Left alone, glibc raises this as it goes, and then keeps every long list that was outgrown.
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
  const std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  return tensorgraft::cli::run(words, {.hand_over = std::bind_front(hand_over, argv)});
}
