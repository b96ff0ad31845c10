#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/patterns/pattern.h"
#include "edit/editor.h"

// What all edits of shapes share: some tensors become others, their slots and moving averages do
// likewise, and ties hold where they can. A companion that cannot follow raises a concern.

namespace tensorgraft {

/// The positions of the entries that a pattern matches, less those that follow another of them.
/// Throws not_found when there is none.
std::vector<std::size_t> matched_entries(const Editor& editor, Pattern& pattern);

struct Rearrangement {
  /// Positions in the editor. The outputs take the place of the first.
  std::vector<std::size_t> inputs;
  std::vector<std::string> outputs;
};

/// Makes the outputs of one rearrangement from its inputs, or from one slot of each, which has the
/// same shape. `leader` is the first input of the rearrangement. The outputs are named afterwards.
using Rearranger =
    std::function<std::vector<Entry>(std::span<const Entry> inputs, const Entry& leader)>;

/// How an edit sees a table that is looked up by "mod". By id, the outputs that still have a row
/// for each id are spread over as many parts again.
enum class Rows : std::uint8_t { by_id, as_stored };

void rearrange(Editor& editor, std::span<const Rearrangement> all, const Rearranger& make,
               Rows rows = Rows::by_id);

using EntryChange = std::function<Entry(const Entry& entry, const Entry& leader)>;

/// For an edit that keeps names: changes the entries at these positions, and the tied names that
/// cannot go their own way.
void change_each(Editor& editor, std::vector<std::size_t> positions, const EntryChange& change,
                 Rows rows = Rows::by_id);
/// The same for what a pattern matches.
void change_each(Editor& editor, std::string_view pattern, const EntryChange& change,
                 Rows rows = Rows::by_id);

/// Throws unless the tensor's values can be cut, joined or moved.
void require_no_scales(const Tensor& tensor);

/// An axis as a person gives it: a negative one counts from the end. Throws invalid_argument.
std::size_t parse_axis(std::string_view text, std::size_t rank);

/// A whole number above 0. Throws invalid_argument, which calls it a number of `what`.
std::int64_t parse_count(std::string_view text, std::string_view what);

/// `shape` with one axis as two: `groups` equal groups, and the indices of each. Throws
/// invalid_argument, which calls them `what`, unless they divide the axis.
Shape in_groups(Shape shape, std::size_t axis, std::int64_t groups, std::string_view what);

}  // namespace tensorgraft
