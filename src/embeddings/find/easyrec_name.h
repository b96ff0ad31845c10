#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tensorgraft {

struct EmbedName {
  std::string table;
  std::int64_t part;
};

/// EasyRec's get_norm_embed_name, quirks included: the table and part that a variable or op
/// belongs to. An optimizer slot gives the same answer as its variable.
/// Empty when the name is no embedding's. Throws invalid_argument when a part has no number.
std::optional<EmbedName> normalised_embed_name(std::string_view name);

}  // namespace tensorgraft
