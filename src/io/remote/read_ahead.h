#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "io/descriptor.h"
#include "io/remote/read_plan.h"
#include "io/remote/store.h"

namespace tensorgraft {

/// Keeps the next pieces of a job's ReadPlan on their way, within a budget. The plan is a guess:
/// a job may skip pieces, follow several runs of them at once, or come back. A piece that it
/// keeps coming back to, as a large transpose does, is kept in a nameless file.
class ReadAhead {
 public:
  /// `expected` are ranges of RemoteSources, in the order in which they will be read.
  ReadAhead(const std::vector<SourceRange>& expected, std::uint64_t budget);

  /// While one lives, the reads of this thread go through `ahead`, which may be null. So decoders
  /// and parsers, which know only their source, gain from it too.
  class Scope {
   public:
    explicit Scope(ReadAhead* ahead);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    ReadAhead* outer_;
  };
  static ReadAhead* of_this_thread();

  /// Fills as much of the start of `out` as one piece holds, and tells how much.
  std::size_t read(const Source& source, std::uint64_t offset, MutableBytes out);

 private:
  struct State {
    /// Null unless the piece is in memory or on its way.
    std::shared_ptr<Request> request;
    int fetches = 0;
    /// Counted since the last fetch of the piece.
    std::uint64_t bytes_read = 0;
    /// The value of `now_` when the piece was last read, or was seen to lie ahead.
    std::uint64_t wanted_at = 0;
    /// How many pieces were spilled before it.
    std::optional<std::uint64_t> spilled_as;
  };

  const SourceRange& range_of(std::size_t piece) const { return plan_.pieces()[piece].range; }
  void fetch(std::size_t piece);
  void fetch_after(std::size_t piece);
  bool make_room(std::uint64_t bytes, bool is_needed_now);
  std::optional<std::uint64_t> spill_offset(const State& state) const;
  void spill(State& state, Bytes bytes);

  std::uint64_t budget_;
  std::uint64_t piece_bytes_;
  ReadPlan plan_;

  std::mutex mutex_;
  std::vector<State> states_;
  std::vector<std::size_t> held_;
  std::uint64_t held_bytes_ = 0;
  /// The clock for eviction: how many pieces the job has begun to read.
  std::uint64_t now_ = 0;
  /// The last few of those pieces.
  std::deque<std::size_t> begun_;
  std::optional<Descriptor> spill_;
  std::uint64_t spilled_ = 0;
};

}  // namespace tensorgraft
