#include "base/cancellation.h"

#include <utility>

namespace tensorgraft {
namespace {

thread_local const CancellationScope* innermost_scope = nullptr;

}  // namespace

CancellationScope::CancellationScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost_scope, this)) {}

CancellationScope::~CancellationScope() { innermost_scope = outer_; }

void CancellationScope::check() {
  if (innermost_scope != nullptr) innermost_scope->check_();
}

}  // namespace tensorgraft
