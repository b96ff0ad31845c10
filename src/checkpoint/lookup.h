#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tensorgraft/checkpoint.h"

// Finding entries, and saying what was probably meant when there are none.

namespace tensorgraft {

inline bool is_bookkeeping(const Entry& entry) { return entry.role == Role::bookkeeping; }

inline bool is_optimizer_state(const Entry& entry) {
  return entry.role == Role::slot || entry.role == Role::optimizer;
}

/// A sentence on the names nearest to `wanted`, which may be a glob or a prefix; or else on what
/// the names look like.
std::string hint_for_name(const Checkpoint& checkpoint, std::string_view wanted);

/// Throws not_found, naming `flag`, unless each glob and each of its alternatives matches an entry.
void require_matches(const Checkpoint& checkpoint, std::span<const std::string> globs,
                     std::string_view flag);

/// Throws invalid_argument when the entry has only a dtype and a shape, as in a spec.
void require_values(const Checkpoint& checkpoint, const Entry& entry);

/// Whether a glob matches the entry's name or its label.
bool glob_matches(std::string_view glob, const Entry& entry);
/// The first of `globs` that does, or null.
const std::string* first_match(std::span<const std::string> globs, const Entry& entry);
/// The first of `globs` that matches `name`, or null.
const std::string* first_match(std::span<const std::string> globs, std::string_view name);

/// Whether the entry is tied to an earlier one, and so is not to be counted again.
bool repeats_a_tie(const Checkpoint& checkpoint, const Entry& entry);

}  // namespace tensorgraft
