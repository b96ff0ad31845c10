#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "codec/inflate.h"
#include "codec/inflate_cache.h"
#include "io/damage.h"
#include "io/source.h"

// Deflated bytes with random access. The first pass notes an access point for each chunk of 1 MiB,
// so that any thread can inflate any chunk again by itself. A chunk that keeps being asked for goes
// into a nameless file, so no order of reads costs more than a few passes.

namespace tensorgraft {

/// A raw stream of known `size`, which is inflated only as far as it is read. A job reads the rest
/// before it publishes anything, which checks the CRC-32.
SourcePtr inflated_member(std::string name, const SourceRange& compressed, std::uint64_t size,
                          std::optional<std::uint32_t> crc, std::shared_ptr<InflateCache> cache);

/// A gzip or zlib file. Only a whole pass tells its size, so that is made at once, and checks its
/// checksums. A truncated file is recorded in `damage`, and gives what is there.
SourcePtr inflated_file(std::string name, const SourcePtr& file, Wrapping wrapping, Damage& damage);

}  // namespace tensorgraft
