#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// Entries that are set aside during an edit that cannot bear on them. Finding the others takes
/// logarithmic time, so that a rule for each of many tensors need not look at all.
class Shelf {
 public:
  /// An entry's position when it was shelved first, and then its position among the outputs of each
  /// edit that has replaced it. Places sort in the order of the checkpoint.
  using Place = std::vector<std::uint32_t>;

  struct Item {
    Entry entry;
    Place place;
    /// The former name of its weight, if it is in LeftBehind.
    std::optional<std::string> stem;
  };

  const std::list<Item>& items() const { return items_; }
  bool has_positional_state() const { return positional_state_ > 0; }
  /// No entry that was ever here has a higher Entry::tie.
  std::uint32_t last_tie() const { return last_tie_; }

  void put(Item item);

  /// The entries whose name, label or place starts with `prefix`, and all that an edit of those may
  /// look at or change. They come in their order.
  std::vector<Item> take_related(std::string_view prefix);
  std::optional<Item> take_named(const std::string& name);

 private:
  using Position = std::list<Item>::iterator;

  Item take(Position position);

  std::list<Item> items_;
  /// By each key of an item, and its address.
  std::map<std::pair<std::string, const Item*>, Position> index_;
  std::size_t positional_state_ = 0;
  std::uint32_t last_tie_ = 0;
};

}  // namespace tensorgraft
