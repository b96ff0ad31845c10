#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "formats/pieces.h"
#include "formats/reader.h"

// What the readers of all checkpoints with a file for each rank share.

namespace tensorgraft {

/// The value of Traits::format for ranks that have been joined.
inline constexpr std::string_view ranks_format_name = "ranks";

/// The number for each `#` in `pattern`, if `name` has that form.
std::optional<Shape> numbers_in(std::string_view name, std::string_view pattern);

/// The names of files, by rank.
using RankNames = std::map<std::int64_t, std::string>;

/// Those of `names` that have the form of `pattern`, whose one number is the rank.
RankNames ranks_among(std::span<const std::string> names, std::string_view pattern);

/// The error for a run of `count` ranks of which `names` lacks some, or has others. It says what
/// the files would be called, so `names` must not be empty.
std::optional<Error> missing_ranks(const RankNames& names, std::int64_t count);

/// `kind` is for people, such as "DeepSpeed ZeRO 3".
Contents joined_model(const Pieces& pieces, const Path& folder, std::string_view kind,
                      std::int64_t ranks, Damage& damage);

/// Says that one file, which is part of such a `kind` of checkpoint, is not the model.
/// `rest` tells where the others should be.
void note_one_rank(Contents& contents, std::string_view kind, std::string_view rest);
void mark_as_piece(Entry& entry);

}  // namespace tensorgraft
