#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/facts.h"
#include "graft/indices/index_map.h"
#include "tensorgraft/graft.h"

namespace tensorgraft {

/// The values of new cells. `ones` and `random` stand in for `init` where the target has no values.
enum class Fill : std::uint8_t { automatic, zeros, init, mean, ones, random };

/// Why a tensor is not simply restored.
enum class Cause : std::uint8_t {
  none,
  requested,  ///< By the flag in Decision::flag.
  step,
  hyperparameter,
  describes_the_target,
  random_state_absent,
  optimizer_state_absent,
  variable_not_restored,
  variable_uncertain,
  no_slot_restored,
  absent,
  dtype,
  shape,
  tied_sources_differ,
  vocabulary,  ///< The shapes do not fit the vocabularies in Decision::flag.
};

/// Values that come from neither side as they are.
enum class Derivation : std::uint8_t {
  none,
  zeros,
  variable,     ///< A copy of the result of Decision::variable.
  ftrl_linear,  ///< What makes FTRL compute that result again.
};

/// How the indices of one axis come over.
struct AxisMove {
  /// Null keeps the leading indices.
  IndexMapPtr map{};
  /// Whether the files show what the indices mean, so that the axis needs no `--resize`.
  bool is_proven = false;
  Fill fill = Fill::zeros;
  /// For Fill::random.
  double bound = 0;
};

/// What happens to one entry of the target.
struct Decision {
  const Entry* target;
  /// Set when it is restored, resized or mismatched.
  const Entry* source = nullptr;
  /// The source's entry that stands for the same weight, also when this one is kept.
  const Entry* counterpart = nullptr;
  /// For a slot or a moving average: the decision on its variable.
  const Decision* variable = nullptr;
  GraftStatus status = GraftStatus::kept;
  Cause cause = Cause::none;
  Derivation derivation = Derivation::none;
  /// What --fill, --resize and --map say of this tensor.
  Fill fill = Fill::automatic;
  bool may_resize = false;
  bool is_mapped = false;
  /// Whether it gets as many rows as its source has, as a key-value table does.
  bool takes_length = false;
  /// For the report: see Cause::requested and Cause::vocabulary.
  std::string flag{};
  /// One for each axis, or empty when the indices all stay as they are.
  std::vector<AxisMove> axes{};
  /// Over how many parts "mod" spreads the rows, on each side. Both are 0 when no row need move.
  std::int64_t source_mod_parts = 0;
  std::int64_t target_mod_parts = 0;
  /// For Derivation::ftrl_linear.
  struct Ftrl {
    FtrlSettings settings;
    const Entry* accumulator;
  };
  std::shared_ptr<const Ftrl> ftrl{};

  /// The source; without its last resize if that gave it the target's shape, since the graft
  /// fills new cells in its own way.
  const Entry& unresized_source() const;
  const Tensor& from() const { return unresized_source().tensor; }
  /// The result's size on one axis.
  std::int64_t size(std::size_t axis) const {
    return takes_length && axis == 0 ? from().shape()[0] : target->tensor.shape()[axis];
  }
  Shape shape() const;

  bool takes_source() const {
    return status == GraftStatus::restored || status == GraftStatus::resized;
  }
  bool is_unsettled() const {
    return status == GraftStatus::missing || status == GraftStatus::mismatch;
  }
  /// Whether it has a source of its rank, so that their axes correspond.
  bool has_paired_axes() const {
    return source != nullptr && from().shape().size() == target->tensor.shape().size();
  }

  /// Whether the facts of either side say that an axis has an index for each token.
  bool has_tokens(std::size_t axis) const;

  const IndexMap* map_of(std::size_t axis) const {
    return axes.empty() ? nullptr : axes[axis].map.get();
  }
  bool is_proven(std::size_t axis) const { return !axes.empty() && axes[axis].is_proven; }
  /// A map that leaves every index in its place is not stored, though `is_proven` is.
  void move_axis(std::size_t axis, IndexMapPtr map, bool is_proven = true);
  /// How many indices of an axis have no source.
  std::int64_t added(std::size_t axis) const;

  /// Gives the reason why the target keeps its own values.
  void keep(Cause why, std::string by_flag = {});
  /// Sets the status that the dtypes, the shapes and the moves allow. It needs a source.
  void settle();
  /// Settles a slot or a moving average, whose cells go where those of its variable go.
  void follow(const Decision& leader);
};

using Decisions = std::vector<const Decision*>;

/// False if the ranks differ, and for variants and quantized tensors, which cannot be padded.
bool can_resize(const Tensor& from, const Tensor& to);

}  // namespace tensorgraft
