// How an editor sets entries aside, and takes them back.

#include <algorithm>
#include <utility>

#include "edit/editor.h"
#include "edit/positional_state.h"

namespace tensorgraft {
namespace {

/// Shelving an entry costs about as much as this many edits that pass over it. So an edit is narrow
/// if it bears on fewer than one entry in so many, and so many narrow edits in a row earn a shelf.
constexpr std::size_t shelving_cost = 32;

}  // namespace

void Editor::focus(std::string_view prefix) {
  const std::size_t few = (entries_.size() + (shelf_ ? shelf_->items().size() : 0)) / shelving_cost;
  if (!shelf_) {
    const auto is_inside = [&](const Entry& entry) { return entry.name.starts_with(prefix); };
    const bool is_narrow =
        !prefix.empty() && std::cmp_less(std::ranges::count_if(entries_, is_inside), few);
    narrow_edits_ = is_narrow ? narrow_edits_ + 1 : 0;
    if (narrow_edits_ < shelving_cost) return;
    shelf_.emplace();
    for (std::uint32_t position = 0; position < entries_.size(); ++position)
      places_.push_back({position});
  }
  Shelf& shelf = *shelf_;
  shelve(shelf);
  for (Shelf::Item& item : shelf.take_related(prefix)) unshelve(std::move(item));
  if (entries_.size() <= few) return;
  if (!shelf.items().empty()) return focus("");
  shelf_.reset();
  places_.clear();
  narrow_edits_ = 0;
}

void Editor::shelve(Shelf& shelf) {
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const auto stem = left_behind_.extract(entries_[i].name);
    shelf.put({std::move(entries_[i]), std::move(places_[i]),
               stem ? std::optional(stem.mapped()) : std::nullopt});
  }
  entries_.clear();
  places_.clear();
  left_behind_ = {};
}

void Editor::unshelve(Shelf::Item item) {
  if (item.stem) left_behind_.emplace(item.entry.name, std::move(*item.stem));
  entries_.push_back(std::move(item.entry));
  places_.push_back(std::move(item.place));
}

bool Editor::has_positional_state() const {
  return (shelf_ && shelf_->has_positional_state()) ||
         std::ranges::any_of(entries_, is_positional_state);
}

}  // namespace tensorgraft
