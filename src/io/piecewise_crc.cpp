#include "io/piecewise_crc.h"

#include <algorithm>

namespace tensorgraft {
namespace {

constexpr std::uint64_t smallest_lone_piece = 1024;
constexpr std::int64_t most_runs = 1 << 17;

}  // namespace

PiecewiseCrc::Gap PiecewiseCrc::new_part_of(Gap piece) const {
  const auto after = summed_.upper_bound(piece.start);
  const std::uint64_t gap_start = after == summed_.begin() ? 0 : std::prev(after)->second;
  const std::uint64_t gap_end = after == summed_.end() ? size_ : after->first;
  const Gap part{std::max(piece.start, gap_start), std::min(piece.end, gap_end)};
  if (part.start >= part.end) return {};
  const bool is_lone = part.start > gap_start && part.end < gap_end;
  if (is_lone && (part.end - part.start < smallest_lone_piece || runs_ > most_runs)) return {};
  return part;
}

void PiecewiseCrc::add(std::uint64_t offset, Bytes bytes) {
  std::unique_lock lock(mutex_);
  const auto [start, end] = new_part_of({offset, offset + bytes.size()});
  if (start == end) return;
  lock.unlock();
  const std::uint32_t share =
      crc_share(kind_, crc_of(kind_, bytes.subspan(start - offset, end - start)), size_ - end);
  lock.lock();
  // Another thread may have added some of these bytes meanwhile.
  if (const Gap part = new_part_of({start, end}); part.start != start || part.end != end) return;

  sum_ ^= share;
  summed_bytes_ += end - start;
  const std::int64_t before = std::ssize(summed_);
  const auto after = summed_.upper_bound(start);
  const bool joins_before = after != summed_.begin() && std::prev(after)->second == start;
  const auto run = joins_before ? std::prev(after) : summed_.emplace_hint(after, start, end);
  run->second = end;
  if (after != summed_.end() && after->first == end) {
    run->second = after->second;
    summed_.erase(after);
  }
  runs_ += (summed_bytes_ == size_ ? 0 : std::ssize(summed_)) - before;
}

std::vector<PiecewiseCrc::Gap> PiecewiseCrc::gaps() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Gap> gaps;
  std::uint64_t position = 0;
  for (const auto& [start, end] : summed_) {
    if (position < start) gaps.push_back({position, start});
    position = end;
  }
  if (position < size_) gaps.push_back({position, size_});
  return gaps;
}

std::optional<std::uint32_t> PiecewiseCrc::value() const {
  const std::scoped_lock lock(mutex_);
  return summed_bytes_ == size_ ? std::optional(sum_) : std::nullopt;
}

}  // namespace tensorgraft
