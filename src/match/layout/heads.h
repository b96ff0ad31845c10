#pragma once

#include <optional>
#include <set>
#include <vector>

#include "checkpoint/attention.h"
#include "match/layout/link.h"

// The order of the rows in attention layers.

namespace tensorgraft::matching {

/// The step that puts a tensor that makes or normalises queries or keys into `layout`. Empty for a
/// fused layer, and for a shape that does not fit the heads of `model`.
std::optional<Step> rotary_step(const Layer& layer, const Entry& entry,
                                const AttentionLayout& model, RotaryLayout layout);

/// When a model has to change its rotary layout to `layout`, in the user's terms.
std::string_view condition_for(RotaryLayout layout);

class Heads {
 public:
  Heads(const Model& source, const Model& target);

  /// Decides, or else asks, whether a fused layer goes head by head. Returns the other ways to read
  /// it, if the link is too likely to be wrong for a question.
  std::vector<Transform> arrange_parts(const Link& link, Transform& transform) const;
  /// The same for the rotary layout. Layers that `keep_names` come from one code base.
  void arrange_rotation(const Link& link, bool keep_names, Transform& transform) const;

 private:
  QkvLayout layout_of(const Weight& fused, const AttentionLayout& model) const;
  std::vector<AttentionLayout> heads_for(const Link& link) const;
  std::string when(const AttentionLayout& heads, std::string_view condition) const;

  AttentionLayout from_;
  AttentionLayout to_;
  /// From the settings, or else from shapes, or else the usual ones.
  std::set<std::int64_t> head_sizes_;
  bool are_heads_guessed_ = false;
  bool may_rotate_;
};

}  // namespace tensorgraft::matching
