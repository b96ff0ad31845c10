#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "match/model/form.h"

namespace tensorgraft::matching {

/// The source's and the target's.
template <typename T>
using Sides = std::array<T, 2>;

/// The layers below one prefix, in the order of the file.
struct Scope {
  std::vector<Layer*> layers;
  /// Empty for a whole model.
  std::string_view prefix{};
  bool keeps_definition_order = false;
  /// What nearly all paths start with, such as `bert.`. Its words say nothing of any one layer.
  std::string_view root{};

  std::string_view path_of(const Layer& layer) const { return layer.path.substr(prefix.size()); }
};

/// What the scores say of a pair.
struct Verdict {
  /// The tensors that go from the source's layers to the target's.
  std::vector<std::pair<Leaf, Leaf>> leaves{};
  std::string evidence{};
  /// Why it is only a candidate. Empty when it is sure.
  std::string doubt{};
  /// Whether the best solution does without this candidate.
  bool is_runner_up = false;
  bool is_in_block = false;
  bool has_same_name = false;
  /// Whether names or blocks speak for it, besides the shape.
  bool rests_on_names = false;
  /// Whether only an order tells its role, such as query or gate, from that of its siblings.
  bool has_assumed_role = false;
  bool is_resized = false;
};

/// Two parts that are the same layer, or may be.
struct Pair {
  Part source;
  Part target;
  /// Shared by the pairs of repeated blocks.
  std::shared_ptr<const Verdict> verdict;

  bool is_sure() const { return verdict->doubt.empty(); }

  void mark_taken(bool is_taken) const {
    for (const auto& [from, to] : verdict->leaves) {
      for (Layer* layer : source.layers) layer->at(from).is_taken = is_taken;
      for (Layer* layer : target.layers) layer->at(to).is_taken = is_taken;
    }
  }

  void cast_doubt(std::string_view reason) {
    if (!is_sure()) return;
    mark_taken(false);
    Verdict own = *verdict;
    own.doubt = reason;
    verdict = std::make_shared<const Verdict>(std::move(own));
  }
};

using Pairs = std::vector<Pair>;

}  // namespace tensorgraft::matching
