#pragma once

#include <optional>
#include <span>
#include <vector>

#include "embeddings/find/values_by_table.h"
#include "tensorgraft/embedding_tables.h"

namespace tensorgraft::embeddings {

/// Gives tables their tokens: those that the user names, or else those of the model's own lookup.
class Vocabularies {
 public:
  /// It points into the selection. Throws not_found for an offset's glob that matches nothing.
  Vocabularies(const Selection& selection, std::span<const Variable> variables);

  /// Empty when the table has none. Adds a concern when the tokens' rows are a guess, or the
  /// model's own tokens cannot be read. Throws invalid_argument for a vocabulary that does not fit
  /// the table, or has a token twice.
  std::optional<Vocabulary> vocabulary_of(const Table& table, const Variable& variable,
                                          std::vector<Concern>& concerns) const;

 private:
  std::span<const VocabularySource> sources_;
  ValuesByTable offsets_;
};

}  // namespace tensorgraft::embeddings
