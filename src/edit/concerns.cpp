#include "edit/concerns.h"

#include <algorithm>

namespace tensorgraft {

Concerns::Open& Concerns::find_or_add(const Concern& concern) {
  const auto known = std::ranges::find_if(
      open_, [&](const Open& open) { return open.concern.check.message == concern.check.message; });
  return known != open_.end() ? *known : open_.emplace_back(Open{concern});
}

void Concerns::add(std::span<const Concern> concerns) {
  for (const Concern& concern : concerns) {
    Open& open = find_or_add(concern);
    open.tensors.insert(concern.check.tensors.begin(), concern.check.tensors.end());
    open.is_about_whole_job |= concern.check.tensors.empty();
  }
}

void Concerns::raise(const Concern& concern, const std::string& tensor) {
  find_or_add(concern).tensors.insert(tensor);
}

bool Concerns::settle(const Concern& concern, const std::string& tensor) {
  return std::ranges::any_of(open_, [&](Open& open) {
    return open.concern.check.message == concern.check.message && open.tensors.erase(tensor) > 0;
  });
}

void Concerns::follow(const Successors& successors) {
  for (Open& open : open_) {
    std::vector<std::string> followers;
    for (const auto& [tensor, names] : successors) {
      if (open.tensors.erase(tensor) > 0)
        followers.insert(followers.end(), names.begin(), names.end());
    }
    open.tensors.insert(followers.begin(), followers.end());
  }
}

std::vector<Concern> Concerns::list() const {
  std::vector<Concern> concerns;
  for (const auto& [concern, tensors, is_about_whole_job] : open_) {
    if (is_about_whole_job || !tensors.empty())
      concerns.emplace_back(concern).check.tensors.assign(tensors.begin(), tensors.end());
  }
  return concerns;
}

}  // namespace tensorgraft
