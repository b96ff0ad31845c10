#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codec/vocabulary_file.h"
#include "tensorgraft/checkpoint.h"

// The tokenizer that lies beside a model's weights.

namespace tensorgraft {

/// The file in a folder that lists its tokens, if any.
std::optional<Path> vocabulary_in(const Path& folder);
/// The tokens of that file, and those that were added to it.
VocabularyReading read_tokenizer(const Path& file);
/// Whether two such files, and the tokens added to them, have the same bytes.
bool are_same_tokenizer(const Path& a, const Path& b);

}  // namespace tensorgraft
