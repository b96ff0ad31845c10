#pragma once

#include <span>
#include <string>
#include <unordered_set>

#include "edit/quantized/scheme.h"

namespace tensorgraft::quantized_weights {

/// Judges the tensors that are neither a quantized weight nor one of its tables, so that nothing
/// of a quantized model passes unseen into a plain one.
class Leftovers {
 public:
  /// `weights` are those that are being dequantized, and must outlive it.
  explicit Leftovers(std::span<const Entry* const> weights);

  /// Whether the entry only serves to quantize activations or the attention cache, or says that
  /// the model is quantized.
  bool is_obsolete(const Entry& entry, const Scheme& scheme) const;

  /// Throws if the entry is a quantized weight without any scale, a scale without its weight,
  /// or an unknown tensor of a quantized layer that may bear on its values.
  void require_plain(const Entry& entry, const Scheme& scheme) const;

 private:
  /// The nodes of the weights, by their names and by their origins.
  std::unordered_set<std::string_view> layers_;
  /// Those of torch's quantized modules.
  std::unordered_set<std::string_view> torch_layers_;
  /// Those whose weights may have scales in other tensors.
  std::unordered_set<std::string_view> separately_scaled_layers_;
  /// The nodes just above the weights' own.
  std::unordered_set<std::string_view> parents_;
};

/// The name that the float model has for a quantized weight: `fc.weight` for `fc.qweight`. Any
/// other name stays, but for the bias among torch's packed parameters.
std::string float_name(std::string_view name);

}  // namespace tensorgraft::quantized_weights
