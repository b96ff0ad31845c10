#include "edit/wrappers.h"

#include <algorithm>
#include <array>

namespace tensorgraft {
namespace {

constexpr auto wrappers = std::to_array<std::string_view>({
    "module",                      // DataParallel, DistributedDataParallel, DeepSpeed
    "_orig_mod",                   // torch.compile
    "_fsdp_wrapped_module",        // FSDP
    "_fpw_module",                 // FSDP's flattening
    "_checkpoint_wrapped_module",  // Activation checkpointing
    "_forward_module",             // Lightning
});

}  // namespace

bool is_wrapper(std::string_view segment) {
  return std::ranges::find(wrappers, segment) != wrappers.end();
}

std::optional<std::string> unwrapped(std::string_view name, char separator) {
  std::string kept;
  std::size_t done = 0;
  for (std::size_t start = 0, end = 0;
       (end = name.find(separator, start)) != std::string_view::npos; start = end + 1) {
    if (!is_wrapper(name.substr(start, end - start))) continue;
    kept += name.substr(done, start - done);
    done = end + 1;
  }
  if (done == 0) return std::nullopt;
  return kept += name.substr(done);
}

}  // namespace tensorgraft
