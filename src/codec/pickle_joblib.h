#pragma once

#include <cstdint>
#include <optional>

#include "codec/pickle.h"

// joblib writes each array between the opcodes, just after a NumpyArrayWrapper that describes it.

namespace tensorgraft::pickle {

/// The size of the array that follows `wrapper`. Empty for an array of objects, which follows as a
/// pickle of its own. Throws data_loss or unimplemented.
std::optional<std::uint64_t> joblib_array_bytes(Value wrapper);

/// Whether a count and that many bytes of padding come before the array.
bool has_joblib_padding(Value wrapper);

}  // namespace tensorgraft::pickle
