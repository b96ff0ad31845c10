#include "formats/torch/dcp/chunk.h"

#include <algorithm>
#include <atomic>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/zstd.h"
#include "engine/engine.h"
#include "formats/torch/oversized.h"
#include "formats/torch/tensors.h"

namespace tensorgraft::torch {
namespace {

class ChunkTensor final : public TensorImpl {
 public:
  ChunkTensor(const Tensor& spec, StoredItem item, SharedText name)
      : TensorImpl(spec.dtype(), spec.impl().shared_shape()),
        item_(std::move(item)),
        name_(std::move(name)) {}

  ~ChunkTensor() override { delete kept_.load(); }

  bool has_values() const override { return true; }
  Access access() const override { return {.in_order = item_.is_compressed}; }

  void for_each_extent(const ExtentVisitor& visit) const override {
    if (const Tensor* kept = kept_) return kept->impl().for_each_extent(visit);
    visit({.range = item_.range, .tensor = name_, .is_archive = true});
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const auto open = [&] {
      worker.watch(item_.range.source);
      return within_file(item_.range.source->name(),
                         [&] { return within_tensor(name_, [&] { return load(worker); }); });
    };
    // Only a chunk that is read in pieces need be remembered, for its checksum.
    if (kept_ == nullptr && box.size == cells()) return open().impl().read(box, out, worker);
    if (kept_ == nullptr) keep(worker.once<Tensor>(this, open));
    kept_.load()->impl().read(box, out, worker);
  }

 private:
  void keep(const Tensor& tensor) const {
    const Tensor* copy = new Tensor(tensor);
    if (const Tensor* none = nullptr; !kept_.compare_exchange_strong(none, copy)) delete copy;
  }

  /// A compressed archive has its directory at its end, so it is decoded once to be opened.
  SourceRange index_of_archive(Worker& worker) const {
    if (!item_.is_compressed) return item_.range;
    const SourcePtr ends = zstd::ends_of(item_.range, bytes() + limits::inflation_allowance,
                                         [&] { worker.advance(0); });
    return {ends, 0, ends->size()};
  }

  /// From now on, a storage is read from the compressed stream.
  void decode_on_reading(Extent& storage) const {
    if (storage.decoder) throw data_loss("a chunk is compressed twice");
    storage.range.source->require(storage.range.offset, storage.range.size);
    storage.decoder = [stream = item_.range, start = storage.range.offset] {
      return zstd::decoder(stream, start);
    };
    storage.range = {item_.range.source, item_.range.offset, storage.range.size};
  }

  Tensor load(Worker& worker) const {
    const SourceRange range = index_of_archive(worker);
    Damage damage;
    const Archive archive(range, damage);
    if (!damage.errors().empty()) throw Error(damage.errors().front());
    if (item_.is_compressed) {
      for (const std::shared_ptr<Extent>& storage : archive.extents) decode_on_reading(*storage);
    }
    const std::optional<FoundTensor> found = find_tensor(archive, archive.root, name_);
    if (found && dtype() == DType::unknown && found->tensor.shape() != shape())
      throw unimplemented("its dtype is not known");
    if (!found || found->tensor.dtype() != dtype() || found->tensor.shape() != shape())
      throw unlike_metadata(dtype(), shape());
    return bounded(found->tensor, range.size);
  }

  StoredItem item_;
  SharedText name_;
  /// Owned, and set once. It outlives the job so that later slices know that the checksum has
  /// passed. A mutex could be inherited locked by a child of fork().
  mutable std::atomic<const Tensor*> kept_ = nullptr;
};

}  // namespace

SourceRange ValueReader::bytes_of(const StoredItem& item) {
  if (!item.is_compressed) return item.range;
  const Source& file = *item.range.source;
  if (files_.insert(&file).second) file_bytes_ += file.size();
  const std::uint64_t limit =
      std::min(limits::inflation(file_bytes_), limits::document_bytes) - decoded_bytes_;
  const SourcePtr decoded = memory_source(
      file.name(), within_file(file.name(), [&] { return zstd::decode(item.range, limit); }));
  decoded_bytes_ += decoded->size();
  return {decoded, 0, decoded->size()};
}

const Archive& ValueReader::open(const StoredItem& item) {
  Damage damage;
  within_file(item.range.source->name(), [&] { archives_.emplace_back(bytes_of(item), damage); });
  if (!damage.errors().empty()) throw Error(damage.errors().front());
  return archives_.back();
}

Tensor chunk_tensor(const Tensor& spec, StoredItem item, SharedText name) {
  return make_tensor<ChunkTensor>(spec, std::move(item), std::move(name));
}

Error unlike_metadata(DType dtype, const Shape& shape) {
  return data_loss("a chunk is not the {} {} that .metadata says. They may be from different saves",
                   name_of(dtype), to_string(shape));
}

}  // namespace tensorgraft::torch
