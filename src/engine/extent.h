#pragma once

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

/// Yields bytes that are not stored as they are, from first to last.
class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  /// Fills all of `out` or throws.
  virtual void next(MutableBytes out) = 0;
};

/// The bytes of one stored tensor, partition or storage: what a checksum covers.
struct Extent {
  /// With a decoder, `size` counts decoded bytes.
  SourceRange range;
  /// What errors call it.
  SharedText tensor;
  std::optional<Checksum> checksum{};
  /// Set when the bytes can only be had in order.
  std::function<std::unique_ptr<Decoder>()> decoder{};
};

using ExtentPtr = std::shared_ptr<const Extent>;

}  // namespace tensorgraft
