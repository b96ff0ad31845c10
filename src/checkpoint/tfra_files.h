#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/path.h"
#include "tensorgraft/error.h"

// The files in which TFRA's file-system saver keeps the keys and the rows of its tables.

namespace tensorgraft {

/// The name of a side file: `TABLE_mht_1of2_rank0_size4-keys`, with or without its rank and size.
struct SideFileName {
  std::string table;
  std::uint64_t number = 0;
  std::uint64_t count = 0;
  std::uint64_t rank = 0;
  std::optional<std::uint64_t> ranks{};

  static std::optional<SideFileName> parse(std::string_view file);
  /// `column` is "keys" or "values".
  std::string file(std::string_view column) const;
};

/// Checks the parts of the save that `part` belongs to, and returns the first fault.
std::optional<Error> fault_in_table(SideFileName part, const Path& folder);

/// The table of a mark: `T_mht_1of2-MARK` in a graph, and `T/0/.ATTRIBUTES/table-MARK` in
/// TensorFlow 2.
std::string_view marked_table(std::string_view mark);

}  // namespace tensorgraft
