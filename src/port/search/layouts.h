#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "match/layout/link.h"
#include "port/search/option.h"

// The orders in which two models may keep the outputs of one layer.

namespace tensorgraft::porting {

/// A change of rotary layout.
struct Rotation {
  std::int64_t head_size = 0;
  /// 0 if all of a head's rows rotate.
  std::int64_t rotated = 0;
  RotaryLayout layout = RotaryLayout::none;

  auto operator<=>(const Rotation&) const = default;
  matching::Step step(std::size_t axis, std::int64_t rows, bool is_filter = false) const {
    return matching::rotary_step(axis, rows / head_size, rotated, layout, is_filter);
  }
};

/// One side of a pair is a whole tensor, and the other has one or more parts. Of a pair of single
/// tensors, the source counts as the part.
struct LayoutQuestion {
  /// The outputs of each part, and the inputs.
  Shape parts;
  std::int64_t inputs = 0;
  /// The likeliest first.
  Shape head_sizes{};
  /// Whether a later layer reads the same input, and so may make the keys for these queries.
  bool has_later_sibling = false;
  /// The rotation of an earlier layer with the same input, which still lacks its partner.
  Rotation pending{};
  /// The rotation of an earlier block.
  Rotation usual{};
  /// Whether it may make the gates of a recurrent layer.
  bool has_gates = false;

  auto operator<=>(const LayoutQuestion&) const = default;
};

/// A role is what a run of rows makes, such as the keys or a gate. One part may hold several.
struct Layout : Option {
  /// The rows of each role, in the order of the parts.
  Shape roles{};
  /// The part that holds several, and then the order in which the whole has all roles.
  std::optional<std::size_t> cut{};
  std::vector<std::size_t> order{};
  /// For tensors that go head by head.
  std::int64_t groups_in_whole = 1;
  std::int64_t groups_in_cut = 1;
  Rotation rotation{};
  /// A bit for each role that gets the rotation.
  unsigned rotating = 0;

  /// Adds the layout to the link of a weight or of its bias.
  void apply(matching::Link& link) const;
};

/// The likeliest first.
std::vector<Layout> layouts_for(const LayoutQuestion& question);

}  // namespace tensorgraft::porting
