#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "io/source.h"
#include "kernels/crc.h"
#include "tensorgraft/shared_text.h"

namespace tensorgraft {

struct Checksum {
  CrcKind kind;
  std::uint32_t value;
};

/// Decodes a stream, such as a deflated zip member, sequentially from its start.
class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  /// Fills all of `out` or throws.
  virtual void next(MutableBytes out) = 0;
  /// The memory that it keeps between two calls. 0 if that is too little to matter.
  virtual std::size_t memory_bytes() const { return 0; }
};

/// The bytes of one stored tensor, partition or storage: what a checksum covers.
struct Extent {
  /// With a decoder, `size` counts decoded bytes.
  SourceRange range;
  /// The name of the tensor, for errors.
  SharedText tensor;
  std::optional<Checksum> checksum{};
  /// Set when the bytes are encoded, and so can only be read sequentially.
  std::function<std::unique_ptr<Decoder>()> decoder{};
  /// Set when the range is an archive that is opened later, and whose members have checksums.
  bool is_archive = false;
  /// Whether some job has found the checksum right, so that later slices need not read it all
  /// again. This is all that outlives a job. Threads share it through std::atomic_ref.
  mutable bool passed = false;

  bool has_passed() const { return std::atomic_ref(passed).load(std::memory_order_relaxed); }
};

using ExtentPtr = std::shared_ptr<const Extent>;

}  // namespace tensorgraft
