#include "embeddings/find/values_by_table.h"

#include <algorithm>
#include <ranges>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"

namespace tensorgraft::embeddings {

ValuesByTable::ValuesByTable(std::span<const std::string> items,
                             std::span<const Variable> variables, std::string_view flag) {
  const auto selects_any = [&](std::string_view glob) {
    return std::ranges::any_of(variables,
                               [&](const Variable& one) { return one.is_matched_by(glob); });
  };
  for (const std::string& item : items) {
    const std::string_view glob = parent_of(item, '=');
    if (glob.empty()) {
      bare_ = last_segment(item, '=');
    } else if (const auto part = unmatched_part(glob, selects_any)) {
      throw not_found("{} {} matches no table", flag, shell_word(*part + item.substr(glob.size())));
    } else {
      by_glob_.emplace_back(glob, last_segment(item, '='));
    }
  }
}

std::optional<std::string> ValuesByTable::value_for(const Variable& variable) const {
  for (const auto& [glob, value] : std::views::reverse(by_glob_)) {
    if (variable.is_matched_by(glob)) return value;
  }
  return bare_;
}

}  // namespace tensorgraft::embeddings
