#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "formats/torch/extras.h"
#include "formats/torch/moves.h"

namespace tensorgraft::torch {

/// Which container of the input each thing goes into, after edits.
///
/// A tensor goes into the deepest container whose name still prefixes its own. A plain dict stays
/// where it is, unless --move names it. What is of one piece moves whole, with its tensors: a
/// tuple, an object, an optimizer, and any value that a state dict keys by a module's path.
class Arrangement {
 public:
  using PlaceId = std::size_t;

  /// A tensor, a container or any other value.
  using Content = std::variant<const Entry*, PlaceId, pickle::Value>;

  struct Item {
    /// Among the items of the input's container; what comes from elsewhere takes the position of
    /// the item it came out of, or else the end.
    std::size_t position;
    std::string key;
    /// Set when `key` is still that of the input's item at `position`.
    bool keeps_key;
    Content content;
  };

  struct Container {
    std::string name;
    /// The container that it goes into.
    PlaceId home = 0;
    std::vector<Item> items{};
    /// A list at the root becomes a dict when a name no longer fits it.
    bool is_dict = false;
    /// A state dict's `_metadata`, by module path.
    std::vector<std::pair<std::string, pickle::Value>> metadata{};
  };

  /// The tree's root must be a container.
  Arrangement(const TorchExtras& extras, std::span<const Entry> entries);

  /// The container that is the output's root.
  PlaceId top() const { return top_; }
  /// Those at or below top().
  const std::map<PlaceId, Container>& containers() const { return containers_; }
  const Place* place_of(const Entry& entry) const;

 private:
  void find_top();
  void name_containers();
  std::string new_name_of(PlaceId id) const;
  PlaceId home_of(const std::string& name);
  /// Files what was at `position` of `parent` under `name`, and returns its container.
  PlaceId put(const std::string& name, PlaceId parent, std::size_t position, Content content);
  void put_other_values(PlaceId id);
  void follow_metadata();

  const TorchExtras& extras_;
  const std::vector<Place>& places_;
  NodeMoves moved_nodes_;
  std::unordered_map<std::string_view, PlaceId> tensor_places_;
  /// By parent and position.
  std::map<std::pair<PlaceId, std::size_t>, PlaceId> children_;
  PlaceId top_ = 0;
  /// The dict or list that takes what no other container does.
  PlaceId fallback_ = 0;
  std::map<PlaceId, Container> containers_;
  std::multimap<std::string, PlaceId, std::less<>> by_name_;
  ModuleMoves module_moves_;
};

}  // namespace tensorgraft::torch
