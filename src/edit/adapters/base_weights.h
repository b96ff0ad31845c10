#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// Finds the weights that an adapter means. A model's files often have other leading segments than
/// the model that was wrapped: `h.0` for `transformer.h.0`, or `unet.conv_in` for `conv_in`.
/// transformers also renames the parts of some models as it loads them.
class BaseWeights {
 public:
  /// The entries must outlive it.
  explicit BaseWeights(std::span<const Entry> entries);

  /// Null unless exactly one entry can be meant.
  const Entry* find(std::string_view name) const;
  /// The same for the weight of a module that kohya names, such as `lora_unet_conv_in`.
  const Entry* find_kohya(std::string_view module) const;

  /// The bias of a weight's layer, or null.
  const Entry* bias_of(const Entry& weight) const;
  bool has_node(std::string_view node) const;

  /// Whether a layer beside this weight shows that it is stored as `[in, out]`, as in GPT-2.
  std::optional<bool> is_transposed_like_neighbours(const Entry& weight) const;

 private:
  /// The entry that has just this name, or null.
  const Entry* named(std::string_view name) const;
  const Entry* under_other_prefix(std::string_view name) const;
  void index_endings() const;
  const Entry* only_one_ending_in(std::string_view ending, std::string_view component = {}) const;
  std::span<const Entry* const> below_node(std::string_view node) const;

  /// By name.
  std::vector<const Entry*> sorted_;
  /// By each run of segments that ends a name, with `_` for its dots. Made when it is first needed.
  mutable std::unordered_multimap<std::string, const Entry*> by_ending_;
};

}  // namespace tensorgraft
