#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "engine/extent.h"
#include "io/source.h"

// Zstandard streams that do not record their decoded size, and so can only be read from the start.
// Damage is thrown as data_loss, and a stream that is longer than `limit` as limit_exceeded.

namespace tensorgraft::zstd {

/// Decodes a stream from its decoded byte `start` on.
std::unique_ptr<Decoder> decoder(SourceRange compressed, std::uint64_t start);

/// Decodes a stream that must hold exactly `size` bytes, which is checked with the last of them.
std::unique_ptr<Decoder> exact_decoder(SourceRange compressed, std::uint64_t size);

/// All of a stream, in memory.
std::string decode(SourceRange compressed, std::uint64_t limit);

/// Decodes a stream once, calling `progress` now and then. The result has the decoded size, but
/// only its first and last 128 KiB can be read, which is where an archive keeps its index.
SourcePtr ends_of(SourceRange compressed, std::uint64_t limit,
                  const std::function<void()>& progress);

}  // namespace tensorgraft::zstd
