#include "engine/engine.h"

#include <sched.h>

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <system_error>
#include <thread>

#include "base/buffers.h"
#include "base/cancellation.h"
#include "base/errors.h"
#include "io/remote/read_ahead.h"

namespace tensorgraft {
namespace {

// A worker spends half of its share of the budget on its buffer, a quarter on one large scratch,
// an eighth on its spare, and the rest on ordinary scratches. Ordinary blocks are far smaller, to
// stay in the cache.
constexpr std::size_t plain_block_bytes = 512 << 10;
constexpr std::size_t plain_scratch_bytes = 256 << 10;
constexpr std::size_t largest_block_bytes = 64 << 20;
/// With less memory or data than this for each thread, another thread costs more than it gains.
constexpr std::uint64_t worthwhile_worker_bytes = 256 << 10;
constexpr std::uint64_t least_worker_bytes = 8 << 10;
/// The cache may take a quarter of the budget, which ordinary blocks leave unused.
constexpr std::uint64_t least_cache_bytes = 768 << 10;
constexpr std::uint64_t least_spill_memory_bytes = 256 << 10;

/// More threads would only wait for the network, and each would need more read-ahead kept for it.
constexpr std::size_t most_remote_threads = 8;

constexpr auto report_interval = std::chrono::milliseconds(50);

std::uint64_t usable_cores() {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::thread::hardware_concurrency();
}

std::size_t thread_count(const JobOptions& options, std::uint64_t total_bytes) {
  const std::uint64_t useful = std::min(options.max_memory, total_bytes) / worthwhile_worker_bytes;
  if (useful <= 1) return 1;
  return std::clamp<std::uint64_t>(options.threads > 0 ? options.threads : usable_cores(), 1,
                                   useful);
}

void read_through(const SourceRange& range, Worker& worker) {
  const MutableBytes buffer = worker.buffer({});
  for (std::uint64_t at = 0; at < range.size; at += buffer.size()) {
    range.source->read(range.offset + at,
                       buffer.first(std::min<std::uint64_t>(range.size - at, buffer.size())));
    worker.advance(0);
  }
}

/// The exception that ends a run on many threads.
class FirstFailure {
 public:
  /// Runs `body`, and returns false if it throws.
  template <typename Body>
  bool attempt(const Body& body) {
    try {
      body();
      return true;
    } catch (const Error& error) {
      keep_current(error.kind() == ErrorKind::cancelled);
    } catch (...) {
      keep_current(false);
    }
    return false;
  }

  /// Call it once the other threads have ended.
  void rethrow_if_any() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  /// A task that was cancelled by another's failure must not hide that failure.
  void keep_current(bool is_cancellation) {
    const std::scoped_lock lock(mutex_);
    if (failure_ && (is_cancellation || !is_cancellation_)) return;
    failure_ = std::current_exception();
    is_cancellation_ = is_cancellation;
  }

  std::mutex mutex_;
  std::exception_ptr failure_;
  bool is_cancellation_ = false;
};

}  // namespace

MutableBytes Worker::Memory::get(std::size_t size) {
  if (size > size_) {
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    lines_ = std::make_unique_for_overwrite<CacheLine[]>((size / sizeof(CacheLine)) + 1);
    size_ = size;
    prefer_huge_pages(lines_.get(), size);
  }
  return {reinterpret_cast<std::byte*>(lines_.get()), size};
}

Worker::Scratch::Scratch(Worker& worker, Access access)
    : Scratch(worker, std::size_t{access.scattered ? 1U : 0U}) {}

Worker::Scratch::Scratch(Worker& worker, std::size_t large_choices)
    : worker_(worker), large_(worker.large_scratch_depth_ < large_choices) {
  if (large_) {
    const std::size_t depth = worker.large_scratch_depth_;
    memory_ = worker.large_scratch_[depth].get(
        worker.engine_.block_bytes({.scattered = true}) / 2 >> depth);
    ++worker.large_scratch_depth_;
    return;
  }
  if (worker.scratch_depth_ == worker.scratch_.size()) worker.scratch_.emplace_back();
  memory_ = worker.scratch_[worker.scratch_depth_].get(worker.scratch_bytes());
  ++worker.scratch_depth_;
}

Worker::Scratch::~Scratch() {
  if (large_) {
    --worker_.large_scratch_depth_;
  } else {
    --worker_.scratch_depth_;
  }
}

std::size_t Worker::scratch_bytes() const {
  return std::min(plain_scratch_bytes, std::bit_floor(engine_.worker_bytes_ / 16));
}

MutableBytes Worker::buffer(Access access) { return buffer_.get(engine_.block_bytes(access)); }

ValueCache& Worker::cache() { return engine_.cache_; }

SpillFile& Worker::spill_file() { return engine_.spill_file_; }

std::size_t Worker::spill_memory_bytes() const {
  return std::max(engine_.options_.max_memory / 16, least_spill_memory_bytes);
}

void Worker::read(const ExtentPtr& extent, std::uint64_t offset, MutableBytes out) {
  watch(extent->range.source);
  engine_.ledger_.read(extent, offset, out, *this);
}

void Worker::watch(const SourcePtr& source) {
  if (std::exchange(watched_, source.get()) == source.get()) return;
  engine_.ledger_.watch(source);
}

void Worker::advance(std::uint64_t bytes) {
  engine_.done_bytes_.fetch_add(bytes, std::memory_order_relaxed);
  if (engine_.stopped_) throw Error(ErrorKind::cancelled, "cancelled");
  if (this == &engine_.worker()) engine_.report_progress();
}

const void* Worker::once_erased(const void* key,
                                const std::function<std::shared_ptr<const void>()>& compute) {
  std::unique_lock lock(engine_.memo_mutex_);
  Engine::Memo& memo = engine_.memos_[key];
  lock.unlock();
  const std::scoped_lock computing(memo.mutex);
  if (!memo.value) memo.value = compute();
  return memo.value.get();
}

Engine::Engine(const JobOptions& options, std::uint64_t total_bytes)
    : options_(options),
      total_bytes_(total_bytes),
      workers_(thread_count(options, total_bytes)),
      cache_(std::max<std::uint64_t>(options.max_memory / 4, least_cache_bytes)) {
  worker_bytes_ = std::max(options.max_memory / workers_.size(), least_worker_bytes);
  for (auto& worker : workers_) worker = std::make_unique<Worker>(*this);
}

std::size_t Engine::block_bytes(Access access) const {
  return std::min(worker_bytes_ / 2, access.scattered ? largest_block_bytes : plain_block_bytes);
}

void Engine::expect(const SourceRange& range) {
  const Source& source = *range.source;
  if (!source.is_remote() || range.size == 0 || range.offset >= source.size()) return;
  // The extent of deflated bytes counts them inflated, so it may reach past the end of the file.
  const std::uint64_t size = std::min(range.size, source.size() - range.offset);
  expected_.push_back(in_outermost({range.source, range.offset, size}));
}

std::unique_ptr<ReadAhead> Engine::start_reading_ahead() {
  if (expected_.empty()) return nullptr;
  // A sixteenth of the budget is left for the threads' own blocks.
  const std::uint64_t budget = options_.max_memory / 16 * (shares_budget_ ? 7 : 15);
  return std::make_unique<ReadAhead>(std::exchange(expected_, {}), budget);
}

void Engine::run(const std::function<Task()>& next) {
  const std::unique_ptr<ReadAhead> ahead = start_reading_ahead();
  const std::size_t threads = std::min(workers_.size(), ahead ? most_remote_threads : SIZE_MAX);
  std::mutex mutex;
  std::condition_variable helper_ended;
  std::size_t ended_helpers = 0;
  FirstFailure failure;

  const auto guarded = [&](const auto& body) {
    if (!failure.attempt(body)) stopped_ = true;
  };
  const auto work = [&](Worker& worker) {
    const ReadAhead::Scope reading(ahead.get());
    const CancellationScope cancellation([&] { worker.advance(0); });
    while (!stopped_) {
      std::unique_lock lock(mutex);
      const Task task = next();
      lock.unlock();
      if (!task) return;
      task(worker);
    }
  };

  std::vector<std::jthread> helpers;
  try {
    for (std::size_t i = 1; i < threads; ++i) {
      helpers.emplace_back([&, i] {
        guarded([&] { work(*workers_[i]); });
        const std::scoped_lock lock(mutex);
        ++ended_helpers;
        helper_ended.notify_one();
      });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  guarded([&] {
    work(worker());
    // Only the calling thread reports progress, so it goes on doing that while it waits.
    std::unique_lock lock(mutex);
    while (!helper_ended.wait_for(lock, report_interval,
                                  [&] { return ended_helpers == helpers.size(); })) {
      lock.unlock();
      if (!stopped_) report_progress();
      lock.lock();
    }
  });
  helpers.clear();
  failure.rethrow_if_any();
}

void Engine::run(std::size_t count, const std::function<void(std::size_t, Worker&)>& task) {
  if (count == 0) return;
  std::size_t next = 0;
  run([&]() -> Task {
    if (next == count) return {};
    return [&task, index = next++](Worker& worker) { task(index, worker); };
  });
}

void Engine::verify() { verify_extents(ledger_.partly_read()); }

void Engine::verify_once() {
  std::vector<ExtentPtr> extents = ledger_.partly_read();
  std::erase_if(extents, [](const ExtentPtr& extent) { return extent->has_passed(); });
  verify_extents(extents);
}

void Engine::verify_extents(const std::vector<ExtentPtr>& extents) {
  for (const ExtentPtr& extent : extents) expect(extent->range);
  run(extents.size(),
      [&](std::size_t i, Worker& worker) { ledger_.read_rest(extents[i], worker); });
  for (std::vector<SourceRange> rest; !(rest = ledger_.unchecked()).empty();) {
    for (const SourceRange& range : rest) expect(range);
    run(rest.size(), [&](std::size_t i, Worker& worker) { read_through(rest[i], worker); });
  }
  ledger_.check_sources();
}

void Engine::report_progress() {
  if (!options_.on_progress) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_report_) return;
  next_report_ = now + report_interval;
  options_.on_progress({std::min(done_bytes_.load(), total_bytes_), total_bytes_});
}

}  // namespace tensorgraft
