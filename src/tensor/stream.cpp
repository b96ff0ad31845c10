#include "tensor/stream.h"

#include "tensor/stripes.h"

namespace tensorgraft {
namespace {

/// Checking this much takes a few milliseconds.
constexpr std::uint64_t first_touch_bytes = 16 << 20;

void read_block(const ReadRequest& request, const Box& block, Worker& worker) {
  const std::int64_t width = request.tensor->cell_bytes();
  const Window all{request.out, dense_strides(request.box.size, width)};
  request.tensor->read(shifted_by(block, request.box.start), all.at(block.start), worker);
  worker.advance(element_count(block.size) * width);
}

bool same_strings(const TensorImpl& a, const TensorImpl& b, Worker& worker) {
  const std::unique_ptr<StringReader> others = b.strings(worker);
  bool same = true;
  for_each_string(a, worker, [&](std::string_view element) { same &= element == others->next(); });
  return same;
}

}  // namespace

void for_each_block(const TensorImpl& tensor, Worker& worker,
                    const std::function<void(Bytes)>& consume) {
  const MutableBytes buffer = worker.buffer(tensor.access());
  const BlockGrid grid(tensor.cells(), std::ssize(buffer) / tensor.cell_bytes());
  for (std::int64_t i = 0; i < grid.count(); ++i) {
    const Box block = grid.block(i);
    const Bytes bytes = buffer.first(element_count(block.size) * tensor.cell_bytes());
    read_dense(tensor, block, buffer.data(), worker);
    consume(bytes);
    worker.advance(bytes.size());
  }
}

void for_each_string(const TensorImpl& tensor, Worker& worker,
                     const std::function<void(std::string_view)>& consume) {
  const std::unique_ptr<StringReader> reader = tensor.strings(worker);
  for (std::int64_t left = element_count(tensor.shape()); left > 0; --left) {
    consume(reader->next());
    if (left % 1024 == 0) worker.advance(0);
  }
}

void read_all(std::span<const ReadRequest> requests, Engine& engine) {
  for (const ReadRequest& request : requests) {
    // Reading ahead would fetch more than a slice asks for.
    if (!request.is_excerpt && request.box.size == request.tensor->cells())
      expect_reads(*request.tensor, engine);
  }
  std::size_t current = 0;
  std::optional<BlockTasks> tasks;
  engine.run([&]() -> Engine::Task {
    for (; current < requests.size(); ++current, tasks.reset()) {
      const ReadRequest& request = requests[current];
      if (!tasks) tasks.emplace(*request.tensor, request.box, engine);
      if (tasks->is_done()) continue;
      return [&request, blocks = tasks->next()](Worker& worker) {
        blocks([&](const Box& block) { read_block(request, block, worker); });
      };
    }
    return {};
  });
}

bool is_checked_on_first_touch(const TensorImpl& tensor) {
  return tensor.bytes() <= first_touch_bytes;
}

void verify_slice(const TensorImpl& tensor, std::uint64_t bytes, Engine& engine) {
  if (is_checked_on_first_touch(tensor) || bytes >= tensor.bytes()) {
    engine.verify_once();
  } else {
    engine.check_sources();
  }
}

void verify_once(const Tensor& tensor, const JobOptions& job) {
  bool is_due = false;
  tensor.impl().for_each_extent([&](const Extent& extent) {
    is_due |= extent.is_archive || (extent.checksum && !extent.has_passed()) ||
              has_unchecked_bytes(*extent.range.source);
  });
  if (is_due) verify_all({tensor}, job);
}

void verify_all(const std::vector<Tensor>& tensors, const JobOptions& job) {
  std::uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.bytes();
  Engine engine(job, bytes);
  std::vector<Operands> fixed;
  for (const Tensor& tensor : tensors) {
    if (holds_strings(tensor.dtype())) {
      for_each_string(tensor.impl(), engine.worker(), [](std::string_view /*element*/) {});
    } else {
      fixed.push_back({&tensor.impl()});
    }
  }
  reduce<int>(fixed, engine, [](const auto&... /*batch*/) {});
  engine.verify();
}

bool same_values(const Tensor& a, const Tensor& b, const JobOptions& job) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (&a.impl() == &b.impl()) return true;
  Engine engine(job, 2 * a.bytes());

  const Operands pair{&a.impl(), &b.impl()};
  const bool same = holds_strings(a.dtype()) ? same_strings(a.impl(), b.impl(), engine.worker())
                                             : same_bytes({&pair, 1}, engine).front();
  engine.verify();
  return same;
}

}  // namespace tensorgraft
