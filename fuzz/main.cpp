// libFuzzer's entry. One program serves all targets, and FUZZ_TARGET chooses.

#include <cstdint>
#include <cstdlib>

#include "targets.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const name = std::getenv("FUZZ_TARGET");
  static const auto target = tensorgraft::fuzz::target_named(name != nullptr ? name : "");
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
