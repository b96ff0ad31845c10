#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/buffers.h"
#include "base/string_list.h"

// Open-addressing hash tables. A node for each of a million names would cost more than parsing.

namespace tensorgraft {

inline std::size_t hash_of(std::string_view text) { return std::hash<std::string_view>()(text); }

inline std::size_t hash_of(const void* address) {
  return std::bit_cast<std::uintptr_t>(address) * 0x9e3779b97f4a7c15 >> 32;
}

/// Finds positions in a list that the caller keeps. `matches(position)` tells whether the item
/// there is the wanted one.
class HashIndex {
 public:
  explicit HashIndex(std::size_t expected = 0) : slots_(std::bit_ceil((2 * expected) + 2)) {}

  template <typename Matches>
  std::optional<std::size_t> find(std::size_t hash, const Matches& matches) const {
    const Slot& slot = slots_[place_of(hash, matches)];
    return slot.position == vacant ? std::nullopt : std::optional<std::size_t>(slot.position);
  }

  /// Starts to fetch what find() or add() will need, so that several cache misses overlap.
  void prefetch(std::size_t hash) const { __builtin_prefetch(&slots_[hash & (slots_.size() - 1)]); }

  /// Returns the position of an item that matches, or else records and returns `position`.
  template <typename Matches>
  std::size_t add(std::size_t hash, std::size_t position, const Matches& matches) {
    if (2 * count_ >= slots_.size()) grow();
    Slot& slot = slots_[place_of(hash, matches)];
    if (slot.position == vacant) {
      slot = {static_cast<std::uint32_t>(hash), static_cast<std::uint32_t>(position)};
      ++count_;
    }
    return slot.position;
  }

 private:
  static constexpr std::uint32_t vacant = 0xffffffff;

  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t position = vacant;
  };
  using Slots = std::vector<Slot, HugePageAllocator<Slot>>;

  template <typename Matches>
  std::size_t place_of(std::uint32_t hash, const Matches& matches) const {
    for (std::size_t place = hash;; ++place) {
      place &= slots_.size() - 1;
      const Slot& slot = slots_[place];
      if (slot.position == vacant || (slot.hash == hash && matches(slot.position))) return place;
    }
  }

  void grow() {
    for (const Slot& slot : std::exchange(slots_, Slots(2 * slots_.size()))) {
      if (slot.position == vacant) continue;
      slots_[place_of(slot.hash, [](std::size_t /*position*/) { return false; })] = slot;
    }
  }

  Slots slots_;
  std::size_t count_ = 0;
};

/// Interns strings, and numbers them from 0 in the order in which they are first added.
class StringTable {
 public:
  explicit StringTable(std::size_t expected = 0) : index_(expected) { strings_.reserve(expected); }

  std::size_t size() const { return strings_.size(); }

  /// The view is valid until the next add().
  std::string_view operator[](std::size_t number) const { return strings_[number]; }

  std::optional<std::size_t> find(std::string_view text) const {
    return index_.find(hash_of(text), [&](std::size_t other) { return (*this)[other] == text; });
  }

  /// Returns the number of `text`, and whether this call added it.
  std::pair<std::size_t, bool> add(std::string_view text) {
    const std::size_t number = index_.add(
        hash_of(text), size(), [&](std::size_t other) { return (*this)[other] == text; });
    if (number < size()) return {number, false};
    strings_.add(text);
    return {number, true};
  }

 private:
  HashIndex index_;
  StringList strings_;
};

}  // namespace tensorgraft
