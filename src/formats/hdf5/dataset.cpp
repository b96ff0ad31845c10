#include "formats/hdf5/dataset.h"

#include <algorithm>

#include "base/errors.h"
#include "formats/hdf5/chunk_index.h"
#include "formats/hdf5/filters.h"
#include "tensor/kinds.h"

namespace tensorgraft::hdf5 {
namespace {

class DatasetReader {
 public:
  DatasetReader(const Object& dataset, const Datatype& type, DType dtype, Dataspace space,
                const std::string& name)
      : dataset_(dataset),
        dtype_(dtype),
        big_endian_(type.big_endian && type.size > 1),
        space_(std::move(space)),
        name_(name) {}

  Dataset read(Fields layout) {
    enum Class : std::uint8_t { compact, contiguous, chunked };
    const Tensor spec = Tensor::spec(dtype_, space_.shape);
    const std::uint64_t version = layout.number(1);
    if (version < 3 || version > 5)
      throw unimplemented("HDF5's layout version {} is not read", version);
    const std::uint64_t kind = layout.number(1);
    if (spec.elements() == 0) return {zeros(dtype_, space_.shape)};
    if (kind > chunked || dataset_.find(MessageType::external_files)) return {spec};
    if (kind == chunked) return {joined_chunks(read_chunk_index(layout, version, space_, dtype_))};

    const std::uint64_t address = kind == contiguous ? layout.address() : 0;
    if (address == no_address) return {unwritten(space_.shape)};
    const std::uint64_t size = kind == contiguous ? layout.length() : layout.number(2);
    if (size != spec.bytes())
      throw data_loss("damaged: it has {} bytes, and its shape needs {}", size, spec.bytes());
    const File& file = layout.file();
    const SourceRange range = kind == contiguous
                                  ? file.range(address, size)
                                  : SourceRange{file.source(), layout.part(size).position(), size};
    Dataset dataset{tensor_in({range, name_}, space_.shape, {})};
    if (kind == contiguous && !big_endian_) dataset.range = range;
    return dataset;
  }

 private:
  Tensor tensor_in(Extent extent, const Shape& shape, Shape strides) const {
    if (!extent.decoder) extent.range.source->require(extent.range.offset, extent.range.size);
    return stored(dtype_, shape, std::make_shared<const Extent>(std::move(extent)),
                  {.strides = std::move(strides), .big_endian = big_endian_});
  }

  Tensor unwritten(const Shape& shape) const {
    std::optional<Fields> fill = dataset_.find(MessageType::fill_value);
    if (!fill) return zeros(dtype_, shape);
    const bool is_defined =
        fill->number(1) < 3 ? fill->skip(2).number(1) != 0 : (fill->number(1) & 32) != 0;
    const std::uint64_t size = is_defined ? fill->number(4) : 0;
    if (size == 0) return zeros(dtype_, shape);
    return tensor_in({{fill->file().source(), fill->part(size).position(), size}, name_}, shape,
                     Shape(shape.size(), 0));
  }

  Tensor tensor_of(const Chunk& chunk, const Shape& chunk_shape) const {
    Shape shape = chunk_shape;
    Shape last(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] = std::min(shape[axis], space_.shape[axis] - chunk.start[axis]);
      last[axis] = shape[axis] - 1;
    }
    std::vector<Filter> filters;
    for (std::size_t i = 0; i < filters_.size(); ++i) {
      if ((chunk.skipped_filters >> i & 1) == 0) filters.push_back(filters_[i]);
    }
    Extent extent{chunk.stored, name_};
    if (!filters.empty()) {
      chunk.stored.source->require(chunk.stored.offset, chunk.stored.size);
      const std::int64_t width = info(dtype_).cell_bytes;
      // The extent ends with the last cell that is used, so that its decoder is then let go.
      extent.range.size = offset_of(last, dense_strides(chunk_shape, width)) + width;
      extent.decoder = std::bind_front(unfiltered, chunk.stored, std::move(filters),
                                       element_count(chunk_shape) * width, extent.range.size);
    }
    return tensor_in(std::move(extent), shape, dense_strides(chunk_shape, 1));
  }

  /// Covers `box` with `chunks`, which agree on the axes before `axis`, and the gaps between them
  /// with as few pieces as will do.
  void cover(Box box, std::size_t axis, std::span<const Chunk> chunks, const Shape& chunk_shape,
             std::vector<Piece>& pieces) const {
    if (axis == box.size.size()) {
      for (const Chunk& chunk : chunks)
        pieces.push_back({chunk.start, tensor_of(chunk, chunk_shape)});
      return;
    }
    const std::int64_t length = space_.shape[axis];
    for (std::int64_t& start = box.start[axis]; start < length; start += box.size[axis]) {
      const std::int64_t next = chunks.empty() ? length : chunks[0].start[axis];
      box.size[axis] = next > start ? next - start : std::min(chunk_shape[axis], length - start);
      if (next > start) {
        pieces.push_back({box.start, unwritten(box.size)});
        continue;
      }
      const auto starts_here = [&](const Chunk& chunk) { return chunk.start[axis] == next; };
      const auto rest = std::ranges::partition_point(chunks, starts_here);
      cover(box, axis + 1, {chunks.begin(), rest}, chunk_shape, pieces);
      chunks = {rest, chunks.end()};
    }
  }

  Tensor joined_chunks(const ChunkIndex& index) {
    if (const std::optional<Fields> filters = dataset_.find(MessageType::filters))
      filters_ = read_filters(*filters);
    std::vector<Piece> pieces;
    cover(whole(space_.shape), 0, index.chunks, index.shape, pieces);
    return mosaic(dtype_, space_.shape, std::move(pieces));
  }

  const Object& dataset_;
  DType dtype_;
  bool big_endian_;
  Dataspace space_;
  SharedText name_;
  std::vector<Filter> filters_;
};

}  // namespace

std::optional<Dataset> read_dataset(const Object& dataset, const Attributes& attributes,
                                    const std::string& name) {
  const auto message = [&](MessageType type) {
    if (const std::optional<Fields> found = dataset.find(type)) return *found;
    throw data_loss("damaged: its header lacks its type, its shape or its layout");
  };
  Datatype type = read_datatype(message(MessageType::datatype));
  // Keras names a dtype that HDF5 lacks.
  const auto named = attributes.find("dtype");
  if (type.is_opaque && type.size == 2 && named != attributes.end() &&
      std::ranges::count(named->second, name_of(DType::bfloat16)) > 0)
    type.dtype = DType::bfloat16;
  std::optional<Dataspace> space = read_dataspace(message(MessageType::dataspace));
  if (!type.dtype || !space) return std::nullopt;
  return DatasetReader(dataset, type, *type.dtype, std::move(*space), name)
      .read(message(MessageType::layout));
}

}  // namespace tensorgraft::hdf5
