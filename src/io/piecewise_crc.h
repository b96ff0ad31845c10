#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "kernels/crc.h"

namespace tensorgraft {

/// Sums the CRC of `size` bytes from pieces that come in any order, from any thread.
class PiecewiseCrc {
 public:
  struct Gap {
    std::uint64_t start;
    std::uint64_t end;
  };

  /// `runs` counts the separate runs of summed bytes. Several sums may share it, and so one bound.
  PiecewiseCrc(CrcKind kind, std::uint64_t size, std::atomic<std::int64_t>& runs)
      : kind_(kind), size_(size), runs_(runs) {}

  /// Adds the first bytes of the piece that are new. A piece that adjoins no earlier one is passed
  /// over if it is small, or if there are very many runs.
  void add(std::uint64_t offset, Bytes bytes);
  /// The bytes that have not been summed, in order.
  std::vector<Gap> gaps() const;
  /// Empty while there are gaps.
  std::optional<std::uint32_t> value() const;

 private:
  /// The first bytes of `piece` that are new and worth a record. The mutex must be held.
  Gap new_part_of(Gap piece) const;

  CrcKind kind_;
  std::uint64_t size_;
  std::atomic<std::int64_t>& runs_;

  mutable std::mutex mutex_;
  /// The start and the end of each run.
  std::map<std::uint64_t, std::uint64_t> summed_;
  std::uint64_t summed_bytes_ = 0;
  std::uint32_t sum_ = 0;
};

}  // namespace tensorgraft
