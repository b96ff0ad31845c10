#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embeddings/find/catalog.h"
#include "tensorgraft/embedding_tables.h"

// TorchRec's managed collision modules, which give each raw id a row of a table as training meets
// it.

namespace tensorgraft::embeddings {

/// Whether an entry is a buffer of such a module.
bool is_collision_state(std::string_view name);

class CollisionModules {
 public:
  /// It points into both arguments.
  CollisionModules(const Checkpoint& checkpoint, std::span<const Variable> variables);

  /// Makes a managed table a key-value table of its raw ids, without the rows that no id has. It
  /// reads the ids, and holds 16 bytes for each. Leaves any other table as it is. Adds a concern
  /// when the module is of an unknown kind.
  void key_by_raw_ids(Table& table, const Variable& variable, std::vector<Concern>& concerns) const;

 private:
  const Checkpoint& checkpoint_;
  /// The path of each managed table's module.
  std::map<const Variable*, std::string_view> modules_;
};

}  // namespace tensorgraft::embeddings
