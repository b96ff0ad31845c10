#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "embeddings/find/catalog.h"
#include "io/path.h"

// The tables that TFRA's file-system saver and EasyRec's embedding-parallel mode keep in headerless
// files beside a checkpoint. side_rows.h reads them.

namespace tensorgraft::embeddings {

struct SideTable {
  enum class Layout : std::uint8_t {
    tfra,           ///< `NAME_mht_1of2_rank0_size4-keys` and `-values`
    easyrec_dense,  ///< `NAME-part-0.bin`
    easyrec_keyed,  ///< `NAME-part-0.key` and `.val`
  };

  Layout layout;
  Path folder;
  /// The NAME in its files' names.
  std::string name;
  /// For TFRA: the names of its files that are there.
  std::vector<std::string> files{};
  /// For EasyRec: one more than the last rank of any file in the folder.
  std::int64_t ranks = 0;
};

/// Lists a checkpoint's side tables, and opens none of their files.
class SideTables {
 public:
  explicit SideTables(const Checkpoint& checkpoint);
  SideTables(const SideTables&) = delete;
  SideTables& operator=(const SideTables&) = delete;

  /// They have the names that they would have inside the checkpoint, and point into this object.
  const std::vector<Variable>& variables() const { return variables_; }
  /// The folders that should have rows of tables, and have none in a known layout.
  const std::vector<std::string>& unread_folders() const { return unread_folders_; }

 private:
  void add_tfra(const Checkpoint& checkpoint);
  bool add_easyrec(const Path& folder);
  /// Runs catalog() on tensors of these names, so that the same rules tell tables from slots.
  std::vector<Variable> catalog_of(const std::vector<std::string>& names);
  void add(Variable variable, SideTable table);

  /// Checkpoints without values, which own the entries that `variables_` point to.
  std::vector<Checkpoint> placeholders_;
  std::deque<SideTable> tables_;
  std::vector<Variable> variables_;
  std::vector<std::string> unread_folders_;
};

/// Whether an entry is only TFRA's note of a table whose rows lie in files.
bool is_side_table_note(std::string_view name);

}  // namespace tensorgraft::embeddings
