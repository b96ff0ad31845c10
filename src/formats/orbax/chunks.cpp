#include "formats/orbax/chunks.h"

#include <algorithm>

#include "base/box.h"
#include "base/errors.h"
#include "base/text.h"
#include "codec/inflate.h"
#include "codec/zstd.h"
#include "engine/engine.h"
#include "tensor/kinds.h"

namespace tensorgraft::orbax {
namespace {

/// What all chunks of an array share.
struct ChunkedArray : ZarrArray {
  SharedText name;
};

using ChunkedArrayPtr = std::shared_ptr<const ChunkedArray>;

Tensor chunk_at(const SourceRange& range, const ChunkedArray& array) {
  const std::uint64_t size = element_count(array.chunk) * info(array.dtype).cell_bytes;
  Extent extent{{range.source, range.offset, size}, array.name};
  if (array.compression == Compression::zstd) {
    extent.decoder = [=] { return zstd::exact_decoder(range, size); };
  } else if (array.compression == Compression::gzip) {
    extent.decoder = [=] { return exact_inflater(range, Wrapping::gzip, size, size); };
  } else if (range.size != size) {
    throw data_loss("a chunk is truncated or damaged: it has {}, and should have {}",
                    counted(range.size, "byte"), size)
        .in_file(range.source->name());
  }
  return stored(array.dtype, array.chunk, std::make_shared<const Extent>(std::move(extent)),
                {.big_endian = array.big_endian});
}

/// Parts of one shape, of which those at the edge may overhang. An absent one is zeros.
class ChunkGrid final : public TensorImpl {
 public:
  struct Part {
    Tensor tensor;
    SourceRange stored;
  };

  ChunkGrid(const ZarrArray& array, const Shape& shape, const Shape& part,
            std::map<std::int64_t, Part> parts)
      : TensorImpl(array.dtype, shape),
        absent_(zeros(array.dtype, part)),
        strides_(dense_strides(grid_of(shape, part), 1)),
        parts_(std::move(parts)),
        is_compressed_(array.compression != Compression::none),
        chunk_rows_(array.chunk.empty() ? 0 : array.chunk[0]) {}

  bool has_values() const override { return true; }
  Access access() const override { return {.in_order = is_compressed_}; }
  std::int64_t band_rows() const override { return chunk_rows_; }

  void for_each_extent(const ExtentVisitor& visit) const override {
    for (const auto& [number, part] : parts_) visit({part.stored, {}});
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const Shape& size = absent_.shape();
    Box touched = box;
    for (std::size_t axis = 0; axis < size.size(); ++axis) {
      touched.start[axis] /= size[axis];
      touched.size[axis] =
          ((box.start[axis] + box.size[axis] - 1) / size[axis]) + 1 - touched.start[axis];
    }
    const std::int64_t first = offset_of(touched.start, strides_);
    Shape index(size.size());
    do {
      Box own{index, size};
      for (std::size_t axis = 0; axis < size.size(); ++axis)
        own.start[axis] = (touched.start[axis] + index[axis]) * size[axis];
      const Box common = intersection(own, box).value_or(own);
      const auto part = parts_.find(first + offset_of(index, strides_));
      const Tensor& tensor = part == parts_.end() ? absent_ : part->second.tensor;
      tensor.impl().read(relative_to(common, own.start),
                         out.at(relative_to(common, box.start).start), worker);
    } while (advance(index, touched.size));
  }

 private:
  Tensor absent_;
  Shape strides_;
  std::map<std::int64_t, Part> parts_;
  bool is_compressed_;
  std::int64_t chunk_rows_;
};

/// The chunks that zarr 3 keeps under one key. Their index lies beside the values, so it is read
/// only by a job that needs those.
class ZarrShard final : public TensorImpl {
 public:
  ZarrShard(SourceRange stored, ChunkedArrayPtr array, const Sharding& sharding)
      : TensorImpl(array->dtype, sharding.shape),
        stored_(std::move(stored)),
        array_(std::move(array)),
        has_checksum_(sharding.has_checksum) {
    const std::uint64_t chunks = element_count(grid_of(shape(), array_->chunk));
    if (chunks > stored_.size / row_bytes) throw damaged();
    index_bytes_ = (chunks * row_bytes) + (has_checksum_ ? sizeof(std::uint32_t) : 0);
    if (index_bytes_ > stored_.size) throw damaged();
    index_offset_ = stored_.offset + (sharding.has_index_first ? 0 : stored_.size - index_bytes_);
  }

  bool has_values() const override { return true; }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    worker.once<Tensor>(this, [&] { return read_index(); }).impl().read(box, out, worker);
  }

 private:
  /// An offset and a size.
  static constexpr std::uint64_t row_bytes = 16;

  Error damaged() const {
    return data_loss("the index of a shard is truncated or damaged. Copy or download it again")
        .in_file(stored_.source->name())
        .in_tensor(array_->name.string());
  }

  Tensor read_index() const {
    const std::string index = stored_.source->read_string(index_offset_, index_bytes_);
    const std::string_view rows(index.data(), index.size() / row_bytes * row_bytes);
    if (has_checksum_ && !index.ends_with(encoded(crc_of(CrcKind::crc32c, bytes_of(rows)))))
      throw damaged();
    std::map<std::int64_t, ChunkGrid::Part> chunks;
    for (std::size_t row = 0; row < rows.size(); row += row_bytes) {
      const auto offset = load<std::uint64_t>(&rows[row]);
      const auto size = load<std::uint64_t>(&rows[row + sizeof offset]);
      if (offset == UINT64_MAX && size == UINT64_MAX) {
        if (array_->fills_with_zeros) continue;
        throw missing_chunk().in_file(stored_.source->name()).in_tensor(array_->name.string());
      }
      if (!fits(offset, size, stored_.size)) throw damaged();
      const SourceRange range{stored_.source, stored_.offset + offset, size};
      chunks.emplace(row / row_bytes, ChunkGrid::Part{chunk_at(range, *array_), range});
    }
    return make_tensor<ChunkGrid>(*array_, shape(), array_->chunk, std::move(chunks));
  }

  SourceRange stored_;
  ChunkedArrayPtr array_;
  bool has_checksum_;
  std::uint64_t index_offset_ = 0;
  std::uint64_t index_bytes_ = 0;
};

}  // namespace

Shape grid_of(const Shape& shape, const Shape& part) {
  Shape counts = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    counts[axis] = divide_up(shape[axis], part[axis]);
  return counts;
}

Tensor chunked_tensor(const ZarrArray& array, const StoredChunks& stored, const std::string& name) {
  const auto shared = std::make_shared<const ChunkedArray>(ChunkedArray{array, name});
  std::map<std::int64_t, ChunkGrid::Part> parts;
  for (const auto& [number, range] : stored) {
    const Tensor part = array.sharding ? make_tensor<ZarrShard>(range, shared, *array.sharding)
                                       : chunk_at(range, *shared);
    parts.emplace(number, ChunkGrid::Part{part, range});
  }
  return make_tensor<ChunkGrid>(array, array.shape, array.stored_shape(), std::move(parts));
}

Error missing_chunk() {
  return not_found("a chunk is missing, so the save or the copy is not complete");
}

}  // namespace tensorgraft::orbax
