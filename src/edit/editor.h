#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/extras.h"
#include "edit/concerns.h"
#include "edit/name_counts.h"
#include "edit/renaming.h"
#include "edit/shelf.h"
#include "tensorgraft/edit.h"

namespace tensorgraft {

/// A checkpoint in the midst of its edits. The operations pass over bookkeeping, and keep names
/// unique, facts true, companions with their weights, and tied names one tensor. Each returns how
/// many entries it matched. After an error the editor is of no use.
class Editor {
 public:
  explicit Editor(const Checkpoint& checkpoint);

  /// Announces that the next edit matches only names and labels that start with `prefix`. The
  /// editor may then show it just those entries and their relatives, as Shelf defines them.
  void focus(std::string_view prefix);

  /// The entries in focus.
  std::span<const Entry> entries() const { return entries_; }
  /// Whether any entry, in focus or not, is optimizer state that is kept by position.
  bool has_positional_state() const;
  const LeftBehind& left_behind() const { return left_behind_; }
  Traits& traits() { return traits_; }
  Concerns& concerns() { return concerns_; }
  /// The origin of a scale, adapter, factor or keys, once for each edit of shapes that it has had
  /// ahead of its weight.
  std::multiset<std::string>& companions_ahead() { return companions_ahead_; }
  /// What a `lora-alpha` edit has said, until an adapter takes it.
  std::optional<double>& lora_alpha() { return lora_alpha_; }
  /// No entry has a higher Entry::tie.
  std::uint32_t last_tie() const;
  char separator() const { return traits_.separator; }

  /// All names change at once. `new_name` returns nothing for a name that it does not match.
  std::size_t rename(const NameChange& new_name, Follow follow = Follow::after_last_edit);
  /// What becomes of the companions of a dropped weight. An adapter is of use alone, and stays.
  enum class Companions : std::uint8_t { stay, follow };
  std::size_t drop(const std::function<bool(const Entry&)>& matches,
                   Companions companions = Companions::stay);
  /// `change` gives an entry other values of the same shape, and returns whether it did.
  std::size_t change_values(const std::function<bool(Entry&)>& change);

  struct Replacement {
    std::size_t position;
    std::vector<Entry> entries;
    std::string successor;
  };
  /// Puts any number of entries in the place of each one named. Slots and ties are the caller's
  /// care. Other companions of an entry that goes pass to the entry that `successor` names.
  void substitute(std::vector<Replacement> replacements);

  /// Puts new entries after all others. Throws invalid_argument when a name is taken.
  void add(std::vector<Entry> entries);

  /// Takes what `change` returns, unless that is null, and tells whether it did.
  bool change_extras(const std::function<ExtrasPtr(const Extras&)>& change);

  /// Adds a note, unless it is there.
  void note(std::string text);

  /// Throws not_found when `matched` is 0.
  void require_match(std::size_t matched, std::string_view wanted) const;
  /// What to suggest when `wanted` matched nothing.
  std::string hint_for(std::string_view wanted) const;

  Checkpoint finish();

 private:
  void shelve(Shelf& shelf);
  void unshelve(Shelf::Item item);
  NameCounts& name_counts();
  std::vector<Entry> remove(const std::function<bool(const Entry&)>& matches);
  void detach_from(std::span<const Entry> gone, Companions companions);
  /// `former_names` is for the error, by position. Without it, entries go by their origins.
  void require_unique_names(const std::map<std::size_t, std::string>* former_names = nullptr);

  std::vector<Entry> entries_;
  /// Empty while all entries are in focus.
  std::optional<Shelf> shelf_;
  /// With a shelf, one for each entry in focus.
  std::vector<Shelf::Place> places_;
  std::size_t narrow_edits_ = 0;
  Traits traits_;
  Concerns concerns_;
  LeftBehind left_behind_;
  std::multiset<std::string> companions_ahead_;
  std::optional<double> lora_alpha_;
  /// The shapes of the dropped weights that an optimizer may have trained.
  std::set<Shape> dropped_shapes_;
  /// Made by the first edit that changes a name, and kept up to date from then on.
  std::optional<NameCounts> name_counts_;
};

}  // namespace tensorgraft
