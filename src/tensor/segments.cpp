#include "tensor/segments.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace tensorgraft {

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
