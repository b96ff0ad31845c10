#include "tensorgraft/shared_text.h"

#include "base/arena.h"
#include "base/bytes.h"

namespace tensorgraft {

SharedText::SharedText(const std::string& text) {
  if (text.empty()) return;
  const auto owner = std::make_shared<const std::string>(encoded(text.size()) + text);
  stored_ = {owner, owner->data()};
}

SharedText::SharedText(std::string_view text, const std::shared_ptr<Arena>& arena) {
  std::byte* bytes = arena->allocate(sizeof(std::size_t) + text.size());
  store(bytes, text.size());
  text.copy(reinterpret_cast<char*>(bytes) + sizeof(std::size_t), text.size());
  stored_ = {arena, reinterpret_cast<const char*>(bytes)};
}

}  // namespace tensorgraft
