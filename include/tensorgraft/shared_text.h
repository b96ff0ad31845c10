#pragma once

#include <cstring>
#include <memory>
#include <string>
#include <string_view>

namespace tensorgraft {

class Arena;

/// An immutable string whose copies share its characters.
class SharedText {
 public:
  SharedText() = default;
  SharedText(const std::string& text);
  SharedText(const char* text) : SharedText(std::string(text)) {}
  /// For the library's own use.
  SharedText(std::string_view text, const std::shared_ptr<Arena>& arena);

  /// The view is valid as long as any copy of this SharedText lives.
  std::string_view view() const {
    if (!stored_) return {};
    std::size_t size = 0;
    std::memcpy(&size, stored_.get(), sizeof size);
    return {stored_.get() + sizeof size, size};
  }
  operator std::string_view() const { return view(); }
  std::string string() const { return std::string(view()); }
  bool empty() const { return view().empty(); }

  friend bool operator==(const SharedText& a, std::string_view b) { return a.view() == b; }

 private:
  /// Points at the length, which the characters follow.
  std::shared_ptr<const char> stored_;
};

}  // namespace tensorgraft
