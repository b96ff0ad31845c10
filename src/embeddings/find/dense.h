#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "embeddings/find/catalog.h"
#include "embeddings/find/companions.h"
#include "tensorgraft/embedding_tables.h"

namespace tensorgraft::embeddings {

/// The weights that `--dense` can export along with the tables. It points into the checkpoint.
class DenseWeights {
 public:
  DenseWeights(const Checkpoint& checkpoint, std::span<const Variable> variables);

  /// Those that the globs match, in the order of their names. `exported` has the tensors of the
  /// tables, and gains those that are taken. Throws not_found for a glob that takes nothing.
  std::vector<DenseTensor> select(std::span<const std::string> globs, EntryNames& exported,
                                  std::vector<Concern>& concerns) const;
  /// Null unless select() could give a tensor this name.
  const Entry* find(const std::string& name) const;

 private:
  /// Whether the model runs without the entry, as it does without a moving average or a second name
  /// for a table.
  bool is_optional(const Entry& entry, const EntryNames& tables) const;

  const Checkpoint& checkpoint_;
  std::map<std::string_view, const Entry*> by_name_;
  /// The node under which a training checkpoint has its model, or empty.
  std::string model_node_;
};

}  // namespace tensorgraft::embeddings
