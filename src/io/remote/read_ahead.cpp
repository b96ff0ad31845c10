#include "io/remote/read_ahead.h"

#include <algorithm>

#include "io/remote/remote_source.h"

namespace tensorgraft {
namespace {

constexpr std::uint64_t pieces_in_budget = 15;
constexpr std::uint64_t least_piece_bytes = 64 << 10;
constexpr std::uint64_t largest_piece_bytes = 8 << 20;
constexpr std::size_t most_pieces_ahead = 32;
/// The budget keeps room for this many pieces that are being read.
constexpr std::uint64_t pieces_in_use = 2;
/// A partly read piece is evicted after this many other pieces have been read.
constexpr std::uint64_t eviction_delay = 16;
constexpr std::size_t remembered_pieces = 8;

constexpr int fetches_before_spill = 3;
/// The spill is a ring of this size.
constexpr std::uint64_t spill_bytes = std::uint64_t{8} << 30;

thread_local ReadAhead* current = nullptr;

}  // namespace

ReadAhead::Scope::Scope(ReadAhead* ahead) : outer_(std::exchange(current, ahead)) {}

ReadAhead::Scope::~Scope() { current = outer_; }

ReadAhead* ReadAhead::of_this_thread() { return current; }

ReadAhead::ReadAhead(const std::vector<SourceRange>& expected, std::uint64_t budget)
    : budget_(std::max(budget, 2 * pieces_in_use * least_piece_bytes)),
      piece_bytes_(std::clamp(budget / pieces_in_budget, least_piece_bytes, largest_piece_bytes)),
      plan_(expected, piece_bytes_),
      states_(plan_.pieces().size()) {}

std::size_t ReadAhead::read(const Source& source, std::uint64_t offset, MutableBytes out) {
  const std::optional<std::size_t> piece = plan_.find(source, offset);
  if (!piece) return 0;
  const SourceRange& range = range_of(*piece);
  const std::uint64_t at = offset - range.offset;
  out = out.first(std::min(out.size(), range.size - at));

  std::unique_lock lock(mutex_);
  State& state = states_[*piece];
  if (!state.request) {
    if (const std::optional<std::uint64_t> spilled = spill_offset(state); spilled && spill_) {
      spill_->read(*spilled + at, out);
      return out.size();
    }
    make_room(range.size, true);
    fetch(*piece);
  }
  const std::shared_ptr<Request> request = state.request;
  const bool is_new = state.bytes_read == 0;
  const bool spills = is_new && state.fetches >= fetches_before_spill;
  state.bytes_read += out.size();
  state.wanted_at = now_ += is_new ? 1 : 0;
  if (is_new) fetch_after(*piece);
  lock.unlock();

  const Bytes bytes = request->await();
  std::memcpy(out.data(), &bytes[at], out.size());
  if (spills) spill(state, bytes);
  return out.size();
}

void ReadAhead::fetch(std::size_t piece) {
  const SourceRange& range = range_of(piece);
  State& state = states_[piece];
  state.request = dynamic_cast<const RemoteSource&>(*range.source).fetch(range.offset, range.size);
  ++state.fetches;
  state.bytes_read = 0;
  held_.push_back(piece);
  held_bytes_ += range.size;
}

void ReadAhead::fetch_after(std::size_t piece) {
  begun_.push_back(piece);
  if (begun_.size() > remembered_pieces) begun_.pop_front();
  // A comparison or a mean follows several runs at once, which share the budget.
  const std::uint64_t runs = std::ranges::count_if(
      begun_, [&](std::size_t begun) { return std::ranges::count(begun_, begun + 1) == 0; });
  std::uint64_t room = (budget_ - (pieces_in_use * piece_bytes_)) / runs;

  const std::size_t end = std::min(states_.size(), piece + 1 + most_pieces_ahead);
  for (std::size_t next = piece + 1; next < end && range_of(next).size <= room; ++next) {
    State& state = states_[next];
    room -= range_of(next).size;
    // A piece that was fetched as often as the current one has already been read in this pass.
    if (!state.request && state.fetches < states_[piece].fetches && !spill_offset(state)) {
      if (!make_room(range_of(next).size, false)) return;
      fetch(next);
    }
    if (state.bytes_read == 0) state.wanted_at = now_;
  }
}

bool ReadAhead::make_room(std::uint64_t bytes, bool is_needed_now) {
  const auto kept_until = [&](std::size_t piece) {
    const State& state = states_[piece];
    const bool is_done = state.bytes_read >= plan_.pieces()[piece].wanted_bytes;
    return state.wanted_at + (is_done ? 0 : eviction_delay);
  };
  // A job that reads only some columns finishes no piece, so an unfinished one may go as well.
  const auto is_evictable = [&](std::size_t piece) {
    const State& state = states_[piece];
    return is_needed_now || kept_until(piece) < now_ ||
           (state.bytes_read > 0 && state.wanted_at + remembered_pieces / 2 < now_);
  };
  while (held_bytes_ + bytes > budget_) {
    const auto victim = std::ranges::min(held_, {}, [&](std::size_t piece) {
      return std::pair(!is_evictable(piece), kept_until(piece));
    });
    if (!is_evictable(victim)) return false;
    State& state = states_[victim];
    if (state.bytes_read == 0) --state.fetches;
    state.request.reset();
    held_bytes_ -= range_of(victim).size;
    std::erase(held_, victim);
  }
  return true;
}

std::optional<std::uint64_t> ReadAhead::spill_offset(const State& state) const {
  const std::uint64_t slots = spill_bytes / piece_bytes_;
  if (!state.spilled_as || spilled_ - *state.spilled_as > slots) return std::nullopt;
  return *state.spilled_as % slots * piece_bytes_;
}

void ReadAhead::spill(State& state, Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  if (!spill_) spill_.emplace();
  const std::uint64_t number = spilled_++;
  spill_->write(number % (spill_bytes / piece_bytes_) * piece_bytes_, bytes);
  state.spilled_as = number;
}

}  // namespace tensorgraft
