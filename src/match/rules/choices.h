#pragma once

#include <vector>

#include "match/layout/link.h"
#include "match/rules/rewriter.h"
#include "tensorgraft/match.h"

namespace tensorgraft::matching {

/// Makes one choice of each question that sure links have.
class ChoiceWriter {
 public:
  explicit ChoiceWriter(const Links& links);

  /// Writes the edits of the options. Call it with `first` before the sure rules, while `names` are
  /// the source's, and without it after them, once they are the target's.
  void write_edits(Rewriter& names, bool first);

  std::vector<MatchChoice> choices;

 private:
  using Uses = std::vector<std::pair<const Link*, const Alternative*>>;
  /// For each option of each choice.
  std::vector<std::vector<Uses>> uses_;
};

}  // namespace tensorgraft::matching
