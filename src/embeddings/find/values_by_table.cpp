#include "embeddings/find/values_by_table.h"

#include <algorithm>
#include <ranges>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::embeddings {

ValuesByTable::ValuesByTable(std::span<const std::string> items,
                             std::span<const Variable> variables, std::string_view flag) {
  for (const std::string& item : items) {
    const std::string_view glob = parent_of(item, '=');
    const auto matches = [&](const Variable& one) { return one.is_matched_by(glob); };
    if (glob.empty()) {
      bare_ = last_segment(item, '=');
    } else if (std::ranges::any_of(variables, matches)) {
      by_glob_.emplace_back(glob, last_segment(item, '='));
    } else {
      throw not_found("{} {} matches no table", flag, shell_word(item));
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
