#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/access.h"
#include "engine/ledger.h"
#include "engine/value_cache.h"
#include "tensorgraft/job.h"

namespace tensorgraft {

class Engine;
class ReadAhead;

/// One thread's state in a job: its buffers, and its access to stored bytes.
class Worker {
 public:
  explicit Worker(Engine& engine) : engine_(engine) {}

  /// Working memory for the length of a scope, aligned for any register. A tensor kind holds one or
  /// two while it reads.
  class Scratch {
   public:
    /// Scattered access gets the worker's one large scratch, if that is free.
    explicit Scratch(Worker& worker, Access access = {});
    /// For the tiles of a spill: the large scratch or, if that is taken, a spare of half its size.
    static Scratch for_tiles(Worker& worker) { return {worker, 2}; }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch();

    std::byte* data() const { return memory_.data(); }
    std::size_t size() const { return memory_.size(); }

   private:
    /// Takes a large scratch if fewer than `large_choices` are in use, and else an ordinary one.
    Scratch(Worker& worker, std::size_t large_choices);

    Worker& worker_;
    MutableBytes memory_;
    bool large_;
  };

  std::size_t scratch_bytes() const;
  /// The buffer for the current task's block, of Engine::block_bytes(access).
  MutableBytes buffer(Access access);

  void read(const ExtentPtr& extent, std::uint64_t offset, MutableBytes out);
  /// Makes the job fail if `source` changes before it ends. For code that bypasses read().
  void watch(const SourcePtr& source);

  /// Counts progress. Throws when the job is cancelled, so long tasks call it after every block.
  void advance(std::uint64_t bytes);

  /// The result of `compute`, which runs once in the job for each `key`.
  template <typename T, typename Compute>
  const T& once(const void* key, const Compute& compute) {
    return *static_cast<const T*>(
        once_erased(key, [&] { return std::make_shared<const T>(compute()); }));
  }

  ValueCache& cache();
  SpillFile& spill_file();
  /// How much all the spills of the job may hold in memory.
  std::size_t spill_memory_bytes() const;

  /// Counts the values that casts and arithmetic destroy, as too large, too small or undefined. The
  /// caller that knows the tensor's name resets it.
  std::uint64_t overflows = 0;
  /// Set by a job that audits that count before it publishes anything, so no cast need throw.
  bool audits_overflows = false;

 private:
  /// A buffer that is allocated on first use, so that a small job stays small.
  class Memory {
   public:
    MutableBytes get(std::size_t size);

   private:
    std::unique_ptr<CacheLine[]> lines_;  // NOLINT(modernize-avoid-c-arrays)
    std::size_t size_ = 0;
  };

  const void* once_erased(const void* key,
                          const std::function<std::shared_ptr<const void>()>& compute);

  Engine& engine_;
  Memory buffer_;
  std::array<Memory, 2> large_scratch_;
  std::size_t large_scratch_depth_ = 0;
  std::vector<Memory> scratch_;
  std::size_t scratch_depth_ = 0;
  const Source* watched_ = nullptr;
};

/// Runs the tasks of one job on a few threads within one memory budget. Nothing else in the library
/// starts a thread, and these end with each run(), so forking between calls is safe.
class Engine {
 public:
  using Task = std::function<void(Worker&)>;

  /// `total_bytes` is the total of the progress reports. A small total starts no threads.
  Engine(const JobOptions& options, std::uint64_t total_bytes);

  /// How much of a tensor one task should take at a time.
  std::size_t block_bytes(Access access) const;

  /// Announces what the next run() reads, in order, so that a store's bytes can be fetched ahead.
  void expect(const SourceRange& range);
  /// Leaves half of the memory budget to an upload that runs at the same time.
  void share_budget() { shares_budget_ = true; }

  /// Runs tasks until `next`, which is called under a lock, returns an empty one.
  /// The first exception stops the others and is thrown again here.
  void run(const std::function<Task()>& next);
  void run(std::size_t count, const std::function<void(std::size_t, Worker&)>& task);

  /// Checks every extent and every member of an archive that the tasks touched, reading the rest of
  /// those read in part.
  void verify();
  /// The same, but trusts the extents that passed in an earlier job.
  void verify_once();
  /// Only checks that no file that the tasks read has changed since it was opened.
  void check_sources() const { ledger_.check_sources(); }

  /// The calling thread's worker, for reads that are too small to be worth a task.
  Worker& worker() { return *workers_.front(); }

 private:
  friend class Worker;

  struct Memo {
    std::mutex mutex;
    std::shared_ptr<const void> value;
  };

  void verify_extents(const std::vector<ExtentPtr>& extents);
  void report_progress();
  std::unique_ptr<ReadAhead> start_reading_ahead();

  const JobOptions& options_;
  std::uint64_t total_bytes_;
  std::size_t worker_bytes_;
  std::vector<std::unique_ptr<Worker>> workers_;
  SpillFile spill_file_;
  Ledger ledger_{spill_file_};
  ValueCache cache_;
  std::vector<SourceRange> expected_;
  bool shares_budget_ = false;

  std::atomic<std::uint64_t> done_bytes_ = 0;
  std::atomic<bool> stopped_ = false;
  std::chrono::steady_clock::time_point next_report_;

  std::mutex memo_mutex_;
  std::map<const void*, Memo> memos_;
};

}  // namespace tensorgraft
