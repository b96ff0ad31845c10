#include "checkpoint/tfra_files.h"

#include <array>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"

namespace tensorgraft {

std::optional<SideFileName> SideFileName::parse(std::string_view file) {
  SideFileName part{std::string(side_table_of(file))};
  std::string_view rest = parent_of(file, '-');
  const auto take_last = [&](std::string_view label) -> std::optional<std::uint64_t> {
    const auto [before, digits] = split_trailing_number(rest);
    if (!before.ends_with(label)) return std::nullopt;
    rest = before.substr(0, before.size() - label.size());
    return parse_unsigned(digits);
  };
  part.ranks = take_last("_size");
  part.rank = take_last("_rank").value_or(0);
  part.count = take_last("of").value_or(0);
  part.number = take_last("_mht_").value_or(0);
  return rest == part.table && part.count > 0 ? std::optional(part) : std::nullopt;
}

std::string SideFileName::file(std::string_view column) const {
  return formatted("{}_mht_{}of{}{}-{}", table, number, count,
                   ranks ? formatted("_rank{}_size{}", rank, *ranks) : "", column);
}

std::optional<Error> fault_in_table(SideFileName part, const Path& folder) {
  std::optional<double> width;
  for (part.rank = 0; part.rank < part.ranks.value_or(1); ++part.rank) {
    for (part.number = 1; part.number <= part.count; ++part.number) {
      const std::array files{folder.child(part.file("keys")), folder.child(part.file("values"))};
      for (const Path& file : files) {
        if (!file.is_file())
          return not_found("this file of a table's rows is missing. Copy it").in_file(file.text());
      }
      const std::uint64_t keys = files[0].open()->size();
      const std::uint64_t values = files[1].open()->size();
      if (keys == 0 && values == 0) continue;
      // Keys take 8 bytes or 4, and each has a row of one width.
      const std::uint64_t rows = keys / (keys % 8 == 0 ? 8 : 4);
      const bool has_rows = rows > 0 && values > 0 && keys % 4 == 0 && values % rows == 0;
      const double own = has_rows ? static_cast<double>(values) / static_cast<double>(keys) : 0;
      if (!has_rows || own != width.value_or(own)) {
        return data_loss("its {} do not fit the {} of keys beside it. One of the two is truncated",
                         counted(values, "byte"), counted(keys, "byte"))
            .in_file(files[1].text());
      }
      width = own;
    }
  }
  return std::nullopt;
}

std::string_view marked_table(std::string_view mark) {
  if (contains(mark, "_mht_")) return side_table_of(mark);
  return parent_of(mark.substr(0, mark.rfind("/.ATTRIBUTES/")), '/');
}

}  // namespace tensorgraft
