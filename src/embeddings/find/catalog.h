#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft::embeddings {

struct SideTable;

/// The tensors that may make up one table, as far as their names and shapes tell.
struct Variable {
  struct Part {
    const Entry* values = nullptr;
    const Entry* keys = nullptr;
  };

  enum class Kind : std::uint8_t {
    table,           ///< Found unasked, by the names of its tensors.
    layer,           ///< Found unasked, as the weight of an embedding layer. Its label is its name.
    possible_layer,  ///< A matrix that may be such a weight, so that an export has to ask.
    matrix,          ///< Taken when a glob matches it.
    /// Kept beside a table, like a moving average or an unknown optimizer's slot. Taken only when
    /// it is named in full.
    training_state,
  };

  /// How the names of its tensors number the parts.
  enum class Numbering : std::uint8_t {
    plain,        ///< `T/part_0`
    tfra_graph,   ///< `T_mht_1of2`
    tfra_object,  ///< `tables_of_T/0/.ATTRIBUTES/table`
  };

  /// What its tensors' names start with.
  std::string stem;
  /// The table's name.
  std::string name;
  Kind kind = Kind::matrix;
  bool keyed = false;
  Numbering numbering = Numbering::plain;
  /// By their number from 0. A tensor with no number in its name is part 0.
  std::map<std::int64_t, Part> parts{};
  /// How many parts the checkpoint's names, those of slots too, say that there are.
  std::int64_t expected_parts = 1;
  /// Set when a second tensor claims to be the keys or the values of one part.
  const Entry* duplicate = nullptr;
  /// Set when its rows lie in files beside the checkpoint. `parts` then has only their names.
  const SideTable* side = nullptr;

  /// The values of its first part. Null when those are missing.
  const Entry* first_values() const { return parts.begin()->second.values; }
  /// The label of a table of one part. Empty when it has none.
  std::string_view label() const;
  /// Whether a glob matches its name or a tensor's. Training state must be named in full.
  bool is_named_by(std::string_view glob) const;
  bool is_labelled_by(std::string_view glob) const;
  bool is_matched_by(std::string_view glob) const {
    return is_named_by(glob) || is_labelled_by(glob);
  }
  /// The name, without `-keys` or `-values`, that a part has or would have.
  std::string part_name(std::int64_t part) const;
};

/// The name that a TFRA variable was made with, or empty for any other.
std::string tfra_name(const Variable& variable);

/// All matrices and key-value tables, in the order of their names. They point into the checkpoint.
/// Feature columns and key-value tables have Kind::table; mark_layer_tables() finds the others.
std::vector<Variable> catalog(const Checkpoint& checkpoint);

}  // namespace tensorgraft::embeddings
