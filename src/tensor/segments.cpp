#include "tensor/segments.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace tensorgraft {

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
    BlockGrid grid = engine_.blocks_of(tensor, tensor.cells());
    const std::int64_t first = next_block_;
    const std::int64_t end = tensor.access().in_order ? grid.count() : first + 1;
    next_block_ = end % grid.count();
    if (next_block_ == 0) rest_ = rest_.subspan(1);
    return [this, &segment, grid = std::move(grid), first, end](Worker& worker) {
      for (std::int64_t i = first; i < end; ++i) write_block(segment, grid.block(i), worker);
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
    put(start, buffer, worker);
  }

  void write_block(const Segment& segment, const Box& block, Worker& worker) {
    const auto& bytes = std::get<TensorBytes>(segment.content);
    const TensorImpl& tensor = bytes.tensor.impl();
    const MutableBytes out =
        worker.buffer(tensor.access()).first(element_count(block.size) * tensor.cell_bytes());
    const std::uint64_t at =
        offset_of(block.start, dense_strides(tensor.cells(), tensor.cell_bytes()));
    read(bytes, block, out, segment.size - at - out.size(), worker);
    put(segment.offset + at, out, worker);
  }

  void write_whole(const Segment& segment, Worker& worker) {
    if (const auto* literal = std::get_if<std::string>(&segment.content)) {
      put(segment.offset, bytes_of(*literal), worker);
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
            const std::size_t size = std::min(bytes.size(), buffer.size() - held);
            std::memcpy(&buffer[held], bytes.data(), size);
            bytes = bytes.subspan(size);
            held += size;
            if (held == buffer.size()) flush();
          }
        },
        worker);
    flush();
    if (written != segment.size) throw data_loss("the input shrank while it was being read");
  }

  void read(const TensorBytes& bytes, const Box& block, MutableBytes out, std::uint64_t bytes_after,
            Worker& worker) {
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
    sink_.write(offset, bytes);
    worker.advance(bytes.size());
  }

  std::span<const Segment> rest_;
  std::int64_t next_block_ = 0;
  Sink& sink_;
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
  return formatted("overflow: the cast turned {} into Inf (NaN in a dtype without Inf), in {}",
                   counted(total, "value"), some_of(names, 10));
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
  add(tensor.bytes(), TensorBytes{tensor, name, reused ? nullptr : crc});
  return crc;
}

void Segments::add_stream(std::uint64_t size, Stream produce) { add(size, std::move(produce)); }

void Segments::add_copy(const SourcePtr& source) {
  add_stream(source->size(), [source](const Emit& emit, Worker& worker) {
    worker.watch(source);
    const Worker::Scratch scratch(worker);
    for (std::uint64_t at = 0; at < source->size(); at += scratch.size()) {
      const MutableBytes piece(scratch.data(), std::min(source->size() - at, scratch.size()));
      source->read(at, piece);
      emit(piece);
    }
  });
}

void Segments::add_computed(std::uint64_t size, Computed compute) { add(size, std::move(compute)); }

void Segments::write(Sink& sink, Engine& engine, Overflows& overflows) const {
  Writing writing(segments_, sink, engine, overflows);
  engine.run([&] { return writing.next_task(); });
  for (const Segment& segment : segments_) {
    const auto* compute = std::get_if<Computed>(&segment.content);
    if (compute == nullptr) continue;
    const std::string bytes = (*compute)();
    if (bytes.size() != segment.size) throw internal_error("a computed segment changed its size");
    sink.write(segment.offset, bytes_of(bytes));
  }
}

}  // namespace tensorgraft
