#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft::embeddings {

struct SideTable;

/// The tensors that may make up one table, as far as their names and shapes tell.
struct Variable {
  struct Shard {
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
    companion,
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
  std::map<std::int64_t, Shard> parts{};
  /// How many parts the checkpoint's names, those of slots too, say that there are.
  std::int64_t expected_parts = 1;
  /// Set when two tensors claim one place.
  const Entry* rival = nullptr;
  /// Set when its rows lie in files beside the checkpoint. `parts` then has only their names.
  const SideTable* side = nullptr;

  /// The values of its first part. Null when those are missing.
  const Entry* first_values() const { return parts.begin()->second.values; }
  /// The label of a table of one part. Empty when it has none.
  std::string_view label() const;
  /// Whether a glob matches its name or a tensor's. A companion's must be spelled in full.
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

/// The values of a flag that takes `[GLOB=]VALUE`.
class ValuesByTable {
 public:
  /// Throws not_found, naming `flag`, for a glob that matches none of the variables.
  ValuesByTable(std::span<const std::string> items, std::span<const Variable> variables,
                std::string_view flag);

  /// That of the last glob that matches, or else the last bare one.
  std::optional<std::string> value_for(const Variable& variable) const;

 private:
  std::optional<std::string> bare_;
  std::vector<std::pair<std::string, std::string>> by_glob_;
};

/// Knows the tables of TensorFlow's graphs and the key-value tables. In the order of their names.
/// They point into the checkpoint.
std::vector<Variable> catalog(const Checkpoint& checkpoint);

}  // namespace tensorgraft::embeddings
