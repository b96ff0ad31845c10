#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "graft/vocabulary.h"
#include "tensorgraft/graft.h"

namespace tensorgraft {

enum class Fill : std::uint8_t { zeros, init, mean };

/// Why a tensor is not simply restored.
enum class Cause : std::uint8_t {
  none,
  requested,  ///< By the flag in Decision::flag.
  step,
  optimizer_state_absent,
  variable_not_restored,
  variable_uncertain,
  no_slot_restored,
  absent,
  dtype,
  shape,
  tied_sources_differ,
  vocabulary,  ///< The shapes do not fit the vocabularies.
};

/// What happens to one entry of the target.
struct Decision {
  const Entry* target;
  /// Set when it is restored, resized or mismatched.
  const Entry* source = nullptr;
  GraftStatus status = GraftStatus::kept;
  Cause cause = Cause::none;
  std::string flag{};
  Fill fill = Fill::zeros;
  /// For a slot: the decision on its variable.
  const Decision* variable = nullptr;
  /// Set when indices of `token_axis` move with their tokens.
  std::shared_ptr<const TokenMoves> tokens{};
  std::size_t token_axis = 0;

  /// The source; without its last resize if that gave it the target's shape, since the graft
  /// fills new cells in its own way.
  const Entry& unresized_source() const;
  const Tensor& from() const { return unresized_source().tensor; }

  bool takes_source() const {
    return status == GraftStatus::restored || status == GraftStatus::resized;
  }
};

/// Gives a decision its source, and the status that their dtypes, shapes and tokens allow.
void pair_with(Decision& decision, const Entry& source, bool may_resize, Fill fill);

/// Not across ranks, nor where padding would have no meaning: variants, quantized tensors.
bool can_resize(const Tensor& from, const Tensor& to);

/// Pairs the entries of a target with those of a source. It points into itself, so it stays put.
struct Plan {
  /// `edited_source` has had the options' edits.
  Plan(Checkpoint edited_source, Checkpoint into, const GraftOptions& options);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  Checkpoint source;
  Checkpoint target;
  /// One for each of the target's all_entries(), in their order. Those on bookkeeping say nothing.
  std::vector<Decision> decisions;
  /// The decisions to report: on stored entries other than bookkeeping.
  std::vector<const Decision*> listed;
  /// Stored entries of the source from which nothing comes.
  std::vector<const Entry*> unused;
  /// How many weights have a source of another name, found by label or place.
  std::size_t paired_by_label = 0;

  std::size_t count(GraftStatus status) const;
  /// How many of the listed take their source.
  std::size_t taken() const { return count(GraftStatus::restored) + count(GraftStatus::resized); }
};

}  // namespace tensorgraft
