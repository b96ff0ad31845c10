#pragma once

#include "tensor/impl.h"

namespace tensorgraft {

/// TensorImpl::read() for a kind whose narrow boxes are costly, as the columns of a stored matrix
/// are. A job reads such boxes directly until they have wasted what one pass over the tensor costs.
/// It then copies the tensor into a Spill that suits them. So however edits cut a tensor up, it
/// asks its own source for a few passes at most, and the costs of a chain of edits add instead of
/// multiplying.
void read_or_spill(const TensorImpl& tensor, const Box& box, const Window& out, Worker& worker);

/// The first half of read_or_spill(), for a kind that has the box's waste_of() at hand. Returns
/// false, and reads nothing, when the caller should read the box directly.
bool read_from_spill(const TensorImpl& tensor, const Box& box, std::uint64_t waste,
                     const Window& out, Worker& worker);

}  // namespace tensorgraft
