#include "io/remote/read_plan.h"

#include <algorithm>
#include <numeric>

namespace tensorgraft {
namespace {

/// Fetching this much in vain, or too early, is cheaper than another request.
constexpr std::uint64_t small_bytes = 64 << 10;

/// A range, and how many bytes the job reads before it.
struct TimedPiece {
  ReadPlan::Piece piece;
  std::uint64_t time;
};

std::pair<std::uintptr_t, std::uint64_t> place_of(const Source* source, std::uint64_t offset) {
  return {reinterpret_cast<std::uintptr_t>(source), offset};
}

auto place_of(const SourceRange& range) { return place_of(range.source.get(), range.offset); }

/// Extends `pieces`, which are sorted by source and offset, until they cover `next` too. The last
/// piece grows if `next` lies just behind it and is read at about the same time, or is small.
void cover(std::vector<TimedPiece>& pieces, TimedPiece next, std::uint64_t piece_bytes) {
  SourceRange& range = next.piece.range;
  const std::uint64_t end = range.offset + range.size;
  const auto pass = [&](std::uint64_t bytes) {
    range.offset += bytes;
    next.time += bytes;
  };
  if (!pieces.empty() && pieces.back().piece.range.source == range.source) {
    TimedPiece& last = pieces.back();
    SourceRange& held = last.piece.range;
    const std::uint64_t held_end = held.offset + held.size;
    if (held_end >= end) return;
    if (held_end > range.offset) pass(held_end - range.offset);
    const std::uint64_t apart = std::max(last.time, next.time) - std::min(last.time, next.time);
    const bool is_timely = apart <= 2 * piece_bytes;
    const bool are_small = end - range.offset <= small_bytes && held.size < piece_bytes / 4;
    const std::uint64_t limit = held.offset + piece_bytes;
    if (range.offset - held_end <= small_bytes && range.offset < limit &&
        (is_timely || are_small)) {
      const std::uint64_t taken = std::min(end, limit) - range.offset;
      held.size = range.offset + taken - held.offset;
      last.piece.wanted_bytes += taken;
      last.time = std::min(last.time, next.time);
      pass(taken);
    }
  }
  while (range.offset < end) {
    next.piece.wanted_bytes = range.size = std::min(end - range.offset, piece_bytes);
    pieces.push_back(next);
    pass(range.size);
  }
}

}  // namespace

ReadPlan::ReadPlan(const std::vector<SourceRange>& expected, std::uint64_t piece_bytes) {
  std::vector<TimedPiece> ranges;
  std::uint64_t time = 0;
  for (const SourceRange& range : expected) {
    ranges.push_back({{range, range.size}, time});
    time += range.size;
  }
  const auto place = [](const TimedPiece& timed) { return place_of(timed.piece.range); };
  std::ranges::stable_sort(ranges, {}, place);
  std::vector<TimedPiece> pieces;
  for (TimedPiece& range : ranges) cover(pieces, std::move(range), piece_bytes);

  std::ranges::stable_sort(pieces, {}, &TimedPiece::time);
  for (const TimedPiece& timed : pieces) pieces_.push_back(timed.piece);
  by_place_.resize(pieces.size());
  std::iota(by_place_.begin(), by_place_.end(), 0);
  std::ranges::sort(by_place_, {}, [&](std::size_t number) { return place(pieces[number]); });
}

std::optional<std::size_t> ReadPlan::find(const Source& source, std::uint64_t offset) const {
  const auto after =
      std::ranges::upper_bound(by_place_, place_of(&source, offset), {},
                               [&](std::size_t number) { return place_of(pieces_[number].range); });
  if (after == by_place_.begin()) return std::nullopt;
  const std::size_t number = *std::prev(after);
  const SourceRange& range = pieces_[number].range;
  if (range.source.get() != &source || offset - range.offset >= range.size) return std::nullopt;
  return number;
}

}  // namespace tensorgraft
