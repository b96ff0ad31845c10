#include "checkpoint/lookup.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/facts.h"

namespace tensorgraft {

std::string hint_for_name(const Checkpoint& checkpoint, std::string_view wanted) {
  std::string plain(wanted);
  std::erase(plain, '*');
  Nearest nearest(plain);
  std::vector<std::string> examples;
  for (const Entry& entry : checkpoint.entries()) {
    if (is_bookkeeping(entry)) continue;
    nearest.consider(entry.name);
    if (!facts_of(entry).label.empty()) nearest.consider(facts_of(entry).label);
    if (examples.size() < 2 && entry.role == Role::weight) examples.push_back(entry.name);
  }
  const std::vector<std::string> names = nearest.names();
  if (!names.empty()) return "The nearest names are " + some_of(names);
  return examples.empty() ? "" : "The names are like " + some_of(examples);
}

void require_matches(const Checkpoint& checkpoint, std::span<const std::string> globs,
                     std::string_view flag) {
  const auto selects_any = [&](std::string_view glob) {
    return std::ranges::any_of(checkpoint.all_entries(),
                               [&](const Entry& entry) { return glob_matches(glob, entry); });
  };
  for (const std::string& glob : globs) {
    if (const std::optional<std::string> part = unmatched_part(glob, selects_any)) {
      throw not_found("{} {} matches no tensor", flag, unmatched_text(glob, *part))
          .with_hint(hint_for_name(checkpoint, *part));
    }
  }
}

void require_values(const Checkpoint& checkpoint, const Entry& entry) {
  if (entry.tensor.has_values()) return;
  throw invalid_argument(
      "it has a dtype and a shape but no values, as in a spec. Give a checkpoint")
      .in_file(checkpoint.traits().path)
      .in_tensor(entry.name);
}

bool glob_matches(std::string_view glob, const Entry& entry) {
  const std::string& label = facts_of(entry).label;
  return glob_matches(glob, entry.name) || (!label.empty() && glob_matches(glob, label));
}

const std::string* first_match(std::span<const std::string> globs, const Entry& entry) {
  const auto found = std::ranges::find_if(
      globs, [&](const std::string& glob) { return glob_matches(glob, entry); });
  return found == globs.end() ? nullptr : &*found;
}

const std::string* first_match(std::span<const std::string> globs, std::string_view name) {
  const auto found = std::ranges::find_if(
      globs, [&](const std::string& glob) { return glob_matches(glob, name); });
  return found == globs.end() ? nullptr : &*found;
}

bool repeats_a_tie(const Checkpoint& checkpoint, const Entry& entry) {
  return entry.tie != 0 && checkpoint.tied_to(entry).front() != &entry;
}

}  // namespace tensorgraft
