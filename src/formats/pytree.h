#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpoint/extras.h"
#include "io/source.h"

// What Flax and Orbax have in common: both save a tree of JAX's, whose leaves are mostly arrays.

namespace tensorgraft::pytree {

inline constexpr char separator = '/';

struct Leaf {
  /// The keys that lead to it, joined by the separator.
  std::string name;
  /// The first alternative is for a value that cannot be shown.
  std::variant<std::monostate, Tensor, bool, std::int64_t, double, std::string> value{};
  /// Where a msgpack file has the bytes of an array, in order, or the encoding of an integer.
  std::vector<SourceRange> ranges{};
};

/// The dtype that NumPy and ml_dtypes call so, or DType::unknown.
DType dtype_named(std::string_view name);

/// The entries of the arrays, with what the tree shows of training. A leaf whose name is taken gets
/// `#2` and so on, here and in `leaves`.
std::vector<Entry> entries_of(std::span<Leaf> leaves);

/// The leaves that are no arrays.
class OtherLeaves final : public Extras {
 public:
  /// `entries` are those of entries_of(leaves).
  OtherLeaves(std::span<const Leaf> leaves, std::span<const Entry> entries);

  std::vector<std::string> contents() const override;
  std::vector<OtherValue> values() const override { return values_; }
  std::string weights_node() const override { return weights_node_; }
  std::optional<TrainingState> training_state(const Checkpoint& /*checkpoint*/) const override {
    return std::nullopt;
  }

 private:
  /// A list counts as one.
  std::vector<std::string> names_;
  std::vector<OtherValue> values_;
  std::string weights_node_;
};

}  // namespace tensorgraft::pytree
