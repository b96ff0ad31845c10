#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "io/source.h"

namespace tensorgraft {

/// The requests that cover what a job expects to read, in the order in which it will want them.
/// Neighbouring ranges share a request, large ones take several, and no two requests overlap.
class ReadPlan {
 public:
  struct Piece {
    SourceRange range;
    /// The size of the range without the gaps that it bridges.
    std::uint64_t wanted_bytes;
  };

  ReadPlan() = default;
  ReadPlan(const std::vector<SourceRange>& expected, std::uint64_t piece_bytes);

  const std::vector<Piece>& pieces() const { return pieces_; }
  /// The number of the piece that holds this byte.
  std::optional<std::size_t> find(const Source& source, std::uint64_t offset) const;

 private:
  std::vector<Piece> pieces_;
  /// The numbers of the pieces, sorted by source and offset.
  std::vector<std::size_t> by_place_;
};

}  // namespace tensorgraft
