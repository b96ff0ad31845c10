#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/extras.h"
#include "edit/name_counts.h"
#include "tensorgraft/edit.h"

namespace tensorgraft {

/// What a rename does to the names of slots and moving averages when it matches only their
/// variable.
enum class Followers : std::uint8_t { unchanged, renamed };

/// A checkpoint in the midst of its edits. The operations pass over bookkeeping, and keep names
/// unique, slots with their variables, and tied names one tensor. Each returns how many entries it
/// matched. After an error the editor is of no use.
class Editor {
 public:
  explicit Editor(const Checkpoint& checkpoint);

  std::span<const Entry> entries() const { return entries_; }
  Traits& traits() { return traits_; }
  char separator() const { return traits_.separator; }

  /// All names change at once. `new_name` returns nothing for a name that it does not match.
  std::size_t rename(const std::function<std::optional<std::string>(std::string_view)>& new_name,
                     Followers followers = Followers::unchanged);
  std::size_t drop(const std::function<bool(const Entry&)>& matches);
  /// `new_tensor` returns nothing for an entry that it does not match.
  std::size_t replace(const std::function<std::optional<Tensor>(const Entry&)>& new_tensor);

  struct Replacement {
    std::size_t position;
    std::vector<Entry> entries;
  };
  /// Puts any number of entries in the place of each one named. Slots and ties are the caller's
  /// care.
  void substitute(std::vector<Replacement> replacements);

  /// Takes what `change` returns, unless that is null, and tells whether it did.
  bool change_extras(const std::function<ExtrasPtr(const Extras&)>& change);

  /// By the origin of each tensor that was joined to another: the origin that the result kept.
  std::map<std::string, std::string>& joined_origins() { return joined_origins_; }

  /// Adds a note, unless it is there.
  void note(std::string text);

  /// Throws not_found when `matched` is 0.
  void require_match(std::size_t matched, std::string_view wanted) const;
  /// What to suggest when `wanted` matched nothing.
  std::string hint_for(std::string_view wanted) const;

  Checkpoint finish() { return Checkpoint(std::move(entries_), std::move(traits_)); }

 private:
  NameCounts& name_counts();
  void require_unique_names(const std::function<std::string(const Entry&)>& former_name) const;

  std::vector<Entry> entries_;
  Traits traits_;
  std::map<std::string, std::string> joined_origins_;
  /// Made by the first edit that changes a name, and kept up to date from then on.
  std::optional<NameCounts> name_counts_;
};

/// The public apply_edits(), for a caller that wants more than the result.
void apply_edits(Editor& editor, std::span<const Edit> edits, Overflow overflow);

}  // namespace tensorgraft
