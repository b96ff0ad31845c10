#pragma once

#include <string_view>
#include <vector>

#include "codec/vocabulary_file.h"

namespace tensorgraft {

/// The readings of a vocabulary that has columns, with their tokens in the order of the file. Empty
/// when the text is no table. `text` has its line ends as they were saved.
std::vector<VocabularyReading> read_vocabulary_table(std::string_view text, TokenIds ids);

}  // namespace tensorgraft
