#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/checkpoint.h"

// Concerns about the exported tensors: the scales, adapters and factors that would be left behind,
// and what edits may have done to them.

namespace tensorgraft::embeddings {

using EntryNames = std::set<std::string_view>;

/// Whether its values are packed or come with parameters, so that its bytes alone are of no use.
bool is_quantized(const Tensor& tensor);

/// The option that turns quantized weights into floats.
Choice::Option dequantize_option();

/// What the edits did to an optimizer, or to tensors that are not exported, does not stop an
/// export.
void add_concerns_of_edits(const Checkpoint& checkpoint, const EntryNames& exported,
                           std::vector<Concern>& concerns);

/// A weight's stored numbers are not its values without its scales, adapters and factors.
void add_companion_concern(const Checkpoint& checkpoint, const EntryNames& exported,
                           std::vector<Concern>& concerns);

}  // namespace tensorgraft::embeddings
