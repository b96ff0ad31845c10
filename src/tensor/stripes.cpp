#include "tensor/stripes.h"

#include <algorithm>
#include <atomic>

#include "io/remote/remote_source.h"
#include "kernels/numbers.h"

namespace tensorgraft {
namespace {

constexpr std::int64_t plain_stripe_bytes = 4 << 20;
constexpr std::int64_t scattered_stripe_bytes = 32 << 20;
/// Larger tensors get larger stripes, so that the list of them stays small.
constexpr std::int64_t most_stripes = 256;

Access access_of(const Operands& operands) {
  return operands.first->access() |
         (operands.second != nullptr ? operands.second->access() : Access());
}

/// Reads the bytes of a box in C order, in pieces whose size does not depend on the buffer's.
class BoxReader {
 public:
  BoxReader(const TensorImpl& tensor, const Box& box, MutableBytes buffer, Worker& worker)
      : tensor_(tensor),
        box_(box),
        buffer_(buffer),
        worker_(worker),
        grid_(box.size, std::ssize(buffer) / tensor.cell_bytes()) {}

  /// The view is valid until the next call.
  Bytes take(std::size_t cells) {
    const std::size_t size = cells * tensor_.cell_bytes();
    if (unread_.empty()) read_block();
    if (unread_.size() >= size) return take_unread(size);
    joined_.clear();
    while (joined_.size() < size) {
      if (unread_.empty()) read_block();
      const Bytes piece = take_unread(std::min(size - joined_.size(), unread_.size()));
      joined_.insert(joined_.end(), piece.begin(), piece.end());
    }
    return joined_;
  }

 private:
  Bytes take_unread(std::size_t size) {
    return std::exchange(unread_, unread_.subspan(size)).first(size);
  }

  void read_block() {
    const Box block = shifted_by(grid_.block(next_block_++), box_.start);
    read_dense(tensor_, block, buffer_.data(), worker_);
    unread_ = buffer_.first(element_count(block.size) * tensor_.cell_bytes());
    worker_.advance(unread_.size());
  }

  const TensorImpl& tensor_;
  const Box& box_;
  MutableBytes buffer_;
  Worker& worker_;
  BlockGrid grid_;
  std::int64_t next_block_ = 0;
  Bytes unread_;
  /// Holds a piece that spans two or more blocks.
  std::vector<std::byte> joined_;
};

}  // namespace

std::vector<Stripe> stripes_of(std::span<const Operands> operands) {
  std::vector<Stripe> stripes;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const TensorImpl& tensor = *operands[index].first;
    const Access access = access_of(operands[index]);
    const std::int64_t cells = element_count(tensor.cells());
    if (cells == 0) continue;
    const std::int64_t bytes = access.scattered ? scattered_stripe_bytes : plain_stripe_bytes;
    const BlockGrid grid(
        tensor.cells(),
        access.in_order ? cells : std::max(bytes / tensor.cell_bytes(), cells / most_stripes));
    for (std::int64_t i = 0; i < grid.count(); ++i) stripes.push_back({index, grid.block(i)});
  }
  return stripes;
}

void for_each_stripe(std::span<const Operands> operands, std::span<const Stripe> stripes,
                     Engine& engine, const std::function<void(std::size_t, Worker&)>& visit) {
  // First operands go before second ones, so that each side is sequential.
  for (const Operands& each : operands) expect_reads(*each.first, engine);
  for (const Operands& each : operands) {
    if (each.second != nullptr) expect_reads(*each.second, engine);
  }
  // On a cold disk each task starts a stream of read-ahead, which takes some MiB to reach its
  // speed. A store is read ahead in the order of the stripes instead. The last tasks are short, so
  // that all threads end together.
  constexpr std::int64_t stream_bytes = 64 << 20;
  constexpr std::int64_t least_tasks = 32;
  const auto bytes_of_stripe = [&](const Stripe& stripe) {
    return element_count(stripe.box.size) * operands[stripe.index].first->cell_bytes();
  };
  std::int64_t left = 0;
  for (const Stripe& stripe : stripes) left += bytes_of_stripe(stripe);
  std::size_t end = 0;
  engine.run([&]() -> Engine::Task {
    if (end == stripes.size()) return {};
    const std::size_t first = end;
    const std::int64_t until =
        left - (RemoteSource::any() ? 0 : std::min(stream_bytes, left / least_tasks));
    do {
      left -= bytes_of_stripe(stripes[end++]);
    } while (left > until);
    return [&visit, first, last = end](Worker& worker) {
      for (std::size_t i = first; i < last; ++i) visit(i, worker);
    };
  });
}

void for_each_batch(const Operands& operands, const Box& box, Worker& worker,
                    const std::function<bool(Bytes first, Bytes second)>& consume) {
  const MutableBytes buffer = worker.buffer(access_of(operands));
  const std::size_t share = buffer.size() / (operands.second != nullptr ? 2 : 1);
  BoxReader first(*operands.first, box, buffer.first(share), worker);
  std::optional<BoxReader> second;
  if (operands.second != nullptr) second.emplace(*operands.second, box, buffer.last(share), worker);
  for (std::size_t left = element_count(box.size); left > 0;) {
    const std::size_t cells = std::min(left, batch_elements);
    const Bytes batch = first.take(cells);
    if (!consume(batch, second ? second->take(cells) : Bytes())) return;
    left -= cells;
  }
}

std::vector<bool> same_bytes(std::span<const Operands> pairs, Engine& engine) {
  const std::vector<Stripe> stripes = stripes_of(pairs);
  std::vector<std::atomic<bool>> differs(pairs.size());
  for_each_stripe(pairs, stripes, engine, [&](std::size_t i, Worker& worker) {
    const std::size_t index = stripes[i].index;
    if (differs[index]) return;
    for_each_batch(pairs[index], stripes[i].box, worker, [&](Bytes first, Bytes second) {
      if (std::memcmp(first.data(), second.data(), first.size()) != 0) differs[index] = true;
      return !differs[index];
    });
  });
  std::vector<bool> same(differs.begin(), differs.end());
  same.flip();
  return same;
}

}  // namespace tensorgraft
