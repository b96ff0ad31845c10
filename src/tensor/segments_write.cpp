// Segments::write(): turns the segments of a file into the engine's tasks.

#include <algorithm>
#include <condition_variable>

#include "base/errors.h"
#include "tensor/segments.h"

namespace tensorgraft {

/// Makes threads write in the order of their offsets, as an upload needs. Tasks start in that
/// order, so the task with the next offset is always running and the others cannot wait forever.
class WriteOrder {
 public:
  void wait_for(std::uint64_t offset, Worker& worker) {
    std::unique_lock lock(mutex_);
    while (!moved_.wait_for(lock, check_interval, [&] { return position_ >= offset; })) {
      lock.unlock();
      worker.advance(0);
      lock.lock();
    }
  }

  void advance(std::uint64_t bytes) {
    const std::scoped_lock lock(mutex_);
    position_ += bytes;
    moved_.notify_all();
  }

 private:
  static constexpr std::chrono::milliseconds check_interval{50};

  std::mutex mutex_;
  std::condition_variable moved_;
  std::uint64_t position_ = 0;
};

namespace {

std::string computed_bytes(const std::function<std::string()>& compute, std::uint64_t size) {
  std::string bytes = compute();
  if (bytes.size() != size) throw internal_error("a computed segment changed its size");
  return bytes;
}

}  // namespace

/// Cuts the segments into tasks. Small neighbours share one buffer and one write; a large tensor is
/// a task for each block, unless it must be read in order.
class Segments::Writer {
 public:
  Writer(std::span<const Segment> segments, Sink& sink, Engine& engine, Overflows& overflows)
      : rest_(segments), sink_(sink), engine_(engine), overflows_(overflows) {}

  Engine::Task next_task() {
    if (rest_.empty()) return {};
    if (const std::span<const Segment> batch = take_batch(); !batch.empty()) {
      return [this, batch](Worker& worker) { write_batch(batch, worker); };
    }
    const Segment& segment = rest_.front();
    const auto* bytes = std::get_if<TensorBytes>(&segment.content);
    if (bytes == nullptr) {
      rest_ = rest_.subspan(1);
      return [this, &segment](Worker& worker) { write_whole(segment, worker); };
    }
    const TensorImpl& tensor = bytes->tensor.impl();
    if (!tasks_) {
      const Extent* run = tensor.run();
      cloned_ = run != nullptr && !run->decoder && sink_.clone(segment.offset, run->range);
      // A cloned range is read only to verify its stored checksum or to compute a new one.
      if (cloned_ && !run->checksum && !bytes->crc) {
        rest_ = rest_.subspan(1);
        return [run](Worker& worker) {
          worker.watch(run->range.source);
          worker.advance(run->range.size);
        };
      }
      tasks_.emplace(tensor, whole(tensor.cells()), engine_);
    }
    BlockTasks::Blocks blocks = tasks_->next();
    if (tasks_->is_done()) {
      tasks_.reset();
      rest_ = rest_.subspan(1);
    }
    return [this, &segment, blocks = std::move(blocks), cloned = cloned_](Worker& worker) {
      blocks([&](const Box& block) { write_block(segment, block, cloned, worker); });
    };
  }

 private:
  /// The next segments that fit one buffer together. Empty if the first is large, or a stream.
  std::span<const Segment> take_batch() {
    std::size_t count = 0;
    std::uint64_t room = engine_.block_bytes({});
    for (const Segment& segment : rest_) {
      if (segment.size > room || std::holds_alternative<Stream>(segment.content)) break;
      room -= segment.size;
      ++count;
    }
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }

  void write_batch(std::span<const Segment> batch, Worker& worker) {
    const std::uint64_t start = batch.front().offset;
    const MutableBytes buffer =
        worker.buffer({}).first(batch.back().offset + batch.back().size - start);
    for (const Segment& segment : batch) {
      const MutableBytes out = buffer.subspan(segment.offset - start, segment.size);
      if (const auto* literal = std::get_if<std::string>(&segment.content)) {
        std::ranges::copy(bytes_of(*literal), out.begin());
      } else if (const auto* bytes = std::get_if<TensorBytes>(&segment.content)) {
        read(*bytes, whole(bytes->tensor.impl().cells()), out, 0, worker);
      } else {
        std::ranges::fill(out, std::byte{0});
      }
    }
    if (sink_.is_upload()) {
      write_order_.wait_for(start, worker);
      for (const Segment& segment : batch) {
        if (const auto* compute = std::get_if<Computed>(&segment.content)) {
          std::ranges::copy(bytes_of(computed_bytes(*compute, segment.size)),
                            buffer.subspan(segment.offset - start).begin());
        }
      }
    }
    put(start, buffer, worker);
  }

  void write_block(const Segment& segment, const Box& block, bool cloned, Worker& worker) {
    const auto& bytes = std::get<TensorBytes>(segment.content);
    const TensorImpl& tensor = bytes.tensor.impl();
    const MutableBytes out =
        worker.buffer(tensor.access()).first(element_count(block.size) * tensor.cell_bytes());
    const std::uint64_t at =
        offset_of(block.start, dense_strides(tensor.cells(), tensor.cell_bytes()));
    read(bytes, block, out, segment.size - at - out.size(), worker);
    cloned ? worker.advance(out.size()) : put(segment.offset + at, out, worker);
  }

  /// For a segment that is no tensor. On a disk, computed bytes wait until all tasks have ended.
  void write_whole(const Segment& segment, Worker& worker) {
    if (const auto* literal = std::get_if<std::string>(&segment.content)) {
      put(segment.offset, bytes_of(*literal), worker);
    }
    if (const auto* compute = std::get_if<Computed>(&segment.content);
        compute && sink_.is_upload()) {
      write_order_.wait_for(segment.offset, worker);
      put(segment.offset, bytes_of(computed_bytes(*compute, segment.size)), worker);
    }
    if (const auto* produce = std::get_if<Stream>(&segment.content))
      write_stream(segment, *produce, worker);
  }

  void write_stream(const Segment& segment, const Stream& produce, Worker& worker) {
    const MutableBytes buffer = worker.buffer({});
    std::uint64_t written = 0;
    std::size_t held = 0;
    const auto flush = [&] {
      if (held > segment.size - written) throw data_loss("the input grew while it was being read");
      put(segment.offset + written, buffer.first(held), worker);
      written += std::exchange(held, 0);
    };
    produce(
        [&](Bytes bytes) {
          while (!bytes.empty()) {
            // The last bytes are held back until the stream has ended and set its checksum.
            if (held == buffer.size()) flush();
            const std::size_t size = std::min(bytes.size(), buffer.size() - held);
            std::memcpy(&buffer[held], bytes.data(), size);
            bytes = bytes.subspan(size);
            held += size;
          }
        },
        worker);
    flush();
    if (written != segment.size) throw data_loss("the input shrank while it was being read");
  }

  void read(const TensorBytes& bytes, const Box& block, MutableBytes out, std::uint64_t bytes_after,
            Worker& worker) {
    worker.audits_overflows = true;
    within_tensor(bytes.name, [&] { read_dense(bytes.tensor.impl(), block, out.data(), worker); });
    if (bytes.crc) {
      bytes.crc->value ^= crc_share(bytes.crc->kind, crc_of(bytes.crc->kind, out), bytes_after);
    }
    if (worker.overflows > 0) {
      const std::scoped_lock lock(overflows_mutex_);
      overflows_[std::string(bytes.name)] += std::exchange(worker.overflows, 0);
    }
  }

  void put(std::uint64_t offset, Bytes bytes, Worker& worker) {
    if (!sink_.is_upload()) {
      sink_.write(offset, bytes);
    } else if (!bytes.empty()) {
      write_order_.wait_for(offset, worker);
      sink_.write(offset, bytes);
      write_order_.advance(bytes.size());
    }
    worker.advance(bytes.size());
  }

  /// The segments that have not been handed out in full.
  std::span<const Segment> rest_;
  /// The tasks of the first of them, if that is a tensor of which some have been handed out.
  std::optional<BlockTasks> tasks_;
  /// Whether the sink has cloned that tensor.
  bool cloned_ = false;
  Sink& sink_;
  WriteOrder write_order_;
  Engine& engine_;
  std::mutex overflows_mutex_;
  Overflows& overflows_;
};

void Segments::write(Sink& sink, Engine& engine, Overflows& overflows) const {
  if (sink.is_upload()) engine.share_budget();
  for (const SourceRange& range : copied_) engine.expect(range);
  for (const Segment& segment : segments_) {
    if (const auto* bytes = std::get_if<TensorBytes>(&segment.content)) {
      expect_reads(bytes->tensor.impl(), engine);
    }
  }
  Writer writer(segments_, sink, engine, overflows);
  engine.run([&] { return writer.next_task(); });
  if (sink.is_upload()) return;
  for (const Segment& segment : segments_) {
    const auto* compute = std::get_if<Computed>(&segment.content);
    if (compute == nullptr) continue;
    sink.write(segment.offset, bytes_of(computed_bytes(*compute, segment.size)));
  }
}

}  // namespace tensorgraft
