#include "graft/name_map.h"

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"

namespace tensorgraft {
namespace {

/// The entry that a name means, as a checkpoint or as a graph spells it.
const Entry* find_spelled(const Checkpoint& checkpoint, std::string_view name) {
  const std::string variable(without_output_number(name));
  for (const std::string& spelling : {std::string(name), variable, without_part_segments(variable),
                                      variable + std::string(variable_suffix)}) {
    const Entry* entry = checkpoint.find(spelling);
    if (entry != nullptr && !is_bookkeeping(*entry)) return entry;
  }
  return nullptr;
}

}  // namespace

std::string_view without_output_number(std::string_view name) {
  const auto [stem, number] = split_trailing_number(name);
  return !number.empty() && stem.ends_with(':') ? stem.substr(0, stem.size() - 1) : name;
}

std::string without_part_segments(std::string_view name) {
  std::vector<std::string> kept;
  for (const std::string_view segment : split(name, '/')) {
    const auto [stem, number] = split_trailing_number(segment);
    if (kept.empty() || stem != "part_" || number.empty()) kept.emplace_back(segment);
  }
  return joined(kept, "/");
}

Counterparts resolve_map(std::span<const NamePair> pairs, const Checkpoint& source,
                         const Checkpoint& target) {
  Counterparts resolved;
  for (const NamePair& pair : pairs) {
    const Entry* to = find_spelled(target, pair.target);
    const Entry* from = find_spelled(source, pair.source);
    if (to == nullptr || from == nullptr) {
      const std::string& name = to == nullptr ? pair.target : pair.source;
      const bool reversed = find_spelled(source, pair.target) != nullptr &&
                            find_spelled(target, pair.source) != nullptr;
      Error error =
          not_found("the {} has no tensor {}",
                    to == nullptr ? "target" : "source, after any edits,", in_quotes(name));
      error.with_hint(reversed ? "The map seems to be the wrong way round: a line is `target_name "
                                 "source_name`"
                               : hint_for_name(to == nullptr ? target : source, name));
      if (!reversed && to == from && &pair == pairs.data() && !pair.location.empty())
        error.with_hint("If this line is a header, title the columns `target` and `source`");
      throw Error(error).in_file(pair.location);
    }
    const Entry* earlier = resolved.emplace(to, from).first->second;
    if (earlier != from) {
      throw invalid_argument("{} is mapped to both {} and {}", in_quotes(to->name),
                             in_quotes(earlier->name), in_quotes(from->name))
          .in_file(pair.location);
    }
  }

  return resolved;
}

}  // namespace tensorgraft
