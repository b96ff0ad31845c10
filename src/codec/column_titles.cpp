#include "codec/column_titles.h"

#include <algorithm>

#include "base/names.h"
#include "base/text.h"

namespace tensorgraft {

std::string column_title(std::string_view cell) {
  std::string title = lowercase(trimmed(cell.starts_with('#') ? cell.substr(1) : cell));
  std::ranges::replace(title, ' ', '_');
  return title == "unnamed:_0" ? "" : title;
}

bool is_token_title(std::string_view cell) {
  constexpr auto others = std::to_array<std::string_view>(
      {"id", "sku", "item", "name", "value", "label", "feature", "category"});
  const std::string title = column_title(cell);
  return is_among(title, token_titles) || is_among(title, others) || title.ends_with("_id") ||
         title.ends_with("_ids") || trimmed(cell).ends_with("Id");
}

bool is_column_title(std::string_view cell) {
  const std::string title = column_title(cell);
  return is_token_title(cell) || is_among(title, row_titles) || is_among(title, score_titles);
}

}  // namespace tensorgraft
