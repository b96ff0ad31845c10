#pragma once

#include <optional>
#include <span>
#include <vector>

#include "embeddings/find/side_tables.h"
#include "tensorgraft/embedding_tables.h"

namespace tensorgraft::embeddings {

/// Throws invalid_argument for a bad field, and not_found for a glob that matches no side table.
void check_formats(std::span<const SideTableFormat> formats, std::span<const Variable> variables);

/// A side table as lazy tensors over its files. Where neither they nor `formats` say enough, it
/// returns nothing, and adds a concern with the flag that is needed. Throws data_loss when a file
/// is missing or does not fit the others, and invalid_argument when a format does not fit the
/// files.
std::optional<Table> open_side_table(const Variable& variable,
                                     std::span<const SideTableFormat> formats,
                                     std::vector<Concern>& concerns);

}  // namespace tensorgraft::embeddings
