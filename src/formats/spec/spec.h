#pragma once
#include "formats/reader.h"

/// The JSON that `ls --json` prints: names, dtypes and shapes without values.
namespace tensorgraft::spec {

/// Raised only when an older reader would misread the JSON.
inline constexpr std::int64_t version = 1;

FormatReader reader();

/// The separator that the names use, for a checkpoint whose format does not say.
char separator_in(std::span<const Entry> entries);

}  // namespace tensorgraft::spec
