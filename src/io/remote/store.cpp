#include "io/remote/store.h"

#include <atomic>

#include "base/errors.h"

namespace tensorgraft {
namespace {

constexpr std::chrono::milliseconds check_interval(50);

std::atomic<Store*> the_store = nullptr;

}  // namespace

Bytes Request::await() {
  while (true) {
    if (const std::optional<Bytes> bytes = wait(check_interval)) return *bytes;
    CancellationScope::check();
  }
}

void install_store(Store& store) { the_store = &store; }

Store& installed_store() {
  if (Store* store = the_store) return *store;
  throw unimplemented(
      "this URL is no file that can be reached from here. Object stores need the "
      "Python package. In a clone of tensorgraft, run: pip install '.[remote]'");
}

}  // namespace tensorgraft
