#include "tensor/segments.h"

#include <algorithm>
#include <condition_variable>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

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
class Segments::Writing {
 public:
  Writing(std::span<const Segment> segments, Sink& sink, Engine& engine, Overflows& overflows)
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

  void write_whole(const Segment& segment, Worker& worker) {
    if (const auto* literal = std::get_if<std::string>(&segment.content)) {
      put(segment.offset, bytes_of(*literal), worker);
    }
    if (const auto* compute = std::get_if<Computed>(&segment.content);
        compute && sink_.is_upload()) {
      write_order_.wait_for(segment.offset, worker);
      put(segment.offset, bytes_of(computed_bytes(*compute, segment.size)), worker);
    }
    const auto* produce = std::get_if<Stream>(&segment.content);
    if (produce == nullptr) return;
    const MutableBytes buffer = worker.buffer({});
    std::uint64_t written = 0;
    std::size_t held = 0;
    const auto flush = [&] {
      if (held > segment.size - written) throw data_loss("the input grew while it was being read");
      put(segment.offset + written, buffer.first(held), worker);
      written += std::exchange(held, 0);
    };
    (*produce)(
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

  std::span<const Segment> rest_;
  /// Of the first of those, once it has been begun.
  std::optional<BlockTasks> tasks_;
  /// Whether the sink has cloned that tensor.
  bool cloned_ = false;
  Sink& sink_;
  WriteOrder write_order_;
  Engine& engine_;
  std::mutex overflows_mutex_;
  Overflows& overflows_;
};

std::string describe(const Overflows& overflows) {
  std::uint64_t total = 0;
  std::vector<std::string> names;
  for (const auto& [name, count] : overflows) {
    names.push_back(name);
    total += count;
  }
  return formatted("the cast turned {} into Inf, NaN or zero, in {}", counted(total, "value"),
                   some_of(names, 10));
}

void Segments::add(std::uint64_t size, decltype(Segment::content) content) {
  if (!fits(size_, size, limits::tensor_bytes)) throw limit_exceeded("the output is too large");
  segments_.push_back({size_, size, std::move(content)});
  size_ += size;
}

void Segments::add_literal(std::string bytes) {
  const std::uint64_t size = bytes.size();
  add(size, std::move(bytes));
}

void Segments::add_tensor(const Tensor& tensor, std::string_view name) {
  add(tensor.bytes(), TensorBytes{tensor, name, nullptr});
}

std::shared_ptr<const PendingCrc> Segments::add_tensor(const Tensor& tensor, std::string_view name,
                                                       CrcKind kind) {
  const auto crc = std::make_shared<PendingCrc>();
  crc->kind = kind;
  // An empty extent is never read, so nothing would verify its stored checksum.
  const Extent* run = tensor.bytes() > 0 ? tensor.impl().run() : nullptr;
  const bool reused = run != nullptr && run->checksum && run->checksum->kind == kind;
  if (reused) crc->value = run->checksum->value;
  if (!reused) crcs_.push_back(crc);
  add(tensor.bytes(), TensorBytes{tensor, name, reused ? nullptr : crc});
  return crc;
}

void Segments::add_stream(std::uint64_t size, Stream produce, std::shared_ptr<PendingCrc> crc) {
  if (crc) crcs_.push_back(std::move(crc));
  add(size, std::move(produce));
}

void Segments::add_copy(const SourceRange& range) {
  range.source->require(range.offset, range.size);
  copied_.push_back(range);
  add_stream(range.size, [range](const Emit& emit, Worker& worker) {
    worker.watch(range.source);
    const Worker::Scratch scratch(worker);
    for (std::uint64_t at = 0; at < range.size; at += scratch.size()) {
      const MutableBytes piece(scratch.data(), std::min(range.size - at, scratch.size()));
      range.source->read(range.offset + at, piece);
      emit(piece);
    }
  });
}

void Segments::add_computed(std::uint64_t size, Computed compute) { add(size, std::move(compute)); }

void Segments::write(Sink& sink, Engine& engine, Overflows& overflows) const {
  if (sink.is_upload()) engine.share_budget();
  for (const SourceRange& range : copied_) engine.expect(range);
  for (const Segment& segment : segments_) {
    if (const auto* bytes = std::get_if<TensorBytes>(&segment.content)) {
      expect_reads(bytes->tensor.impl(), engine);
    }
  }
  Writing writing(segments_, sink, engine, overflows);
  engine.run([&] { return writing.next_task(); });
  if (sink.is_upload()) return;
  for (const Segment& segment : segments_) {
    const auto* compute = std::get_if<Computed>(&segment.content);
    if (compute == nullptr) continue;
    sink.write(segment.offset, bytes_of(computed_bytes(*compute, segment.size)));
  }
}

bool Segments::reads_sources() const {
  return std::ranges::any_of(segments_, [](const Segment& segment) {
    return std::holds_alternative<TensorBytes>(segment.content) ||
           std::holds_alternative<Stream>(segment.content);
  });
}

void Segments::for_each_source(const std::function<void(const Source&)>& visit) const {
  for (const SourceRange& range : copied_) visit(range.source->outermost());
  for (const Segment& segment : segments_) {
    const auto* bytes = std::get_if<TensorBytes>(&segment.content);
    if (bytes == nullptr) continue;
    bytes->tensor.impl().for_each_extent(
        [&](const Extent& extent) { visit(extent.range.source->outermost()); });
  }
}

void Segments::describe_layout(const Emit& take) const {
  const auto take_range = [&](const SourceRange& range) {
    const SourceRange part = in_outermost(range);
    take(bytes_of(formatted("{} {} {} {};", part.source->version(), part.source->size(),
                            part.offset, part.size)));
  };
  for (const SourceRange& range : copied_) take_range(range);
  for (const Segment& segment : segments_) {
    take(bytes_of(encoded(segment.size)));
    if (const auto* literal = std::get_if<std::string>(&segment.content)) take(bytes_of(*literal));
    if (const auto* bytes = std::get_if<TensorBytes>(&segment.content)) {
      take(bytes_of(bytes->name));
      bytes->tensor.impl().for_each_extent([&](const Extent& extent) { take_range(extent.range); });
    }
  }
}

std::vector<std::int64_t> Segments::checksums() const {
  std::vector<std::int64_t> values;
  for (const auto& crc : crcs_) values.push_back(crc->value);
  return values;
}

void Segments::set_checksums(const std::vector<std::int64_t>& values) const {
  if (values.size() != crcs_.size()) throw data_loss("a worker's checksums do not fit its file");
  for (std::size_t i = 0; i < values.size(); ++i) crcs_[i]->value = values[i];
}

}  // namespace tensorgraft
