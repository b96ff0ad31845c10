#include <algorithm>
#include <array>
#include <set>

#include "base/errors.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

/// A mosaic's pieces, sorted for binary search along the axis on which their starts differ most.
class Tiles {
 public:
  struct Tile {
    Box box;
    Tensor tensor;
    /// The furthest end, along the sorted axis, of this tile and those before it.
    std::int64_t reach = 0;
  };

  explicit Tiles(std::vector<Tile> tiles) : tiles_(std::move(tiles)) {
    if (tiles_.empty() || tiles_[0].box.start.empty()) return;
    std::size_t most_starts = 0;
    for (std::size_t axis = 0; axis < tiles_[0].box.start.size(); ++axis) {
      std::set<std::int64_t> starts;
      for (const Tile& tile : tiles_) starts.insert(tile.box.start[axis]);
      if (starts.size() > most_starts) axis_ = axis;
      most_starts = std::max(most_starts, starts.size());
    }
    std::ranges::stable_sort(tiles_, {}, [&](const Tile& tile) { return tile.box.start[axis_]; });
    std::int64_t reach = 0;
    for (Tile& tile : tiles_) {
      tile.reach = reach = std::max(reach, tile.box.start[axis_] + tile.box.size[axis_]);
    }
  }

  std::span<const Tile> all() const { return tiles_; }
  std::size_t axis() const { return axis_; }

  /// A range of tiles that includes every tile that intersects `box`.
  std::span<const Tile> near(const Box& box) const {
    if (box.start.empty()) return tiles_;
    const std::int64_t start = box.start[axis_];
    const std::int64_t end = start + box.size[axis_];
    const auto first = std::ranges::upper_bound(tiles_, start, {}, &Tile::reach);
    return {first, std::partition_point(first, tiles_.end(), [&](const Tile& tile) {
              return tile.box.start[axis_] < end;
            })};
  }

 private:
  std::vector<Tile> tiles_;
  std::size_t axis_ = 0;
};

/// C order over the mosaic visits each tile in its own C order, so each tile needs only one reader.
class MosaicReader final : public StringReader {
 public:
  MosaicReader(const Tiles& tiles, const Shape& shape, Worker& worker)
      : tiles_(tiles),
        shape_(shape),
        worker_(worker),
        cell_{Shape(shape.size(), 0), Shape(shape.size(), 1)},
        readers_(tiles.all().size()) {}

  std::string_view next() override {
    const auto near = tiles_.near(cell_);
    const auto& tile = *std::ranges::find_if(
        near, [&](const auto& other) { return intersection(other.box, cell_).has_value(); });
    auto& [reader, taken] = readers_[&tile - tiles_.all().data()];
    if (!reader) reader = tile.tensor.impl().strings(worker_);
    element_ = reader->next();
    if (++taken == tile.tensor.elements()) reader.reset();
    advance(cell_.start, shape_);
    return element_;
  }

 private:
  const Tiles& tiles_;
  const Shape& shape_;
  Worker& worker_;
  Box cell_;
  std::vector<std::pair<std::unique_ptr<StringReader>, std::int64_t>> readers_;
  std::string element_;
};

class MosaicTensor final : public TensorImpl {
 public:
  MosaicTensor(DType dtype, Shape shape, std::vector<Piece> pieces)
      : TensorImpl(dtype, std::move(shape)), tiles_(tiles_of(std::move(pieces))) {
    check_cover();
    for (const auto& tile : tiles_.all()) {
      has_values_ &= tile.tensor.has_values();
      access_ = access_ | tile.tensor.impl().access();
      bytes_ += tile.tensor.bytes();
    }
    // With many tiles side by side, an ordinary block would take only a few bytes of each.
    constexpr std::size_t many_columns = 256;
    access_.scattered |= tiles_.axis() > 0 && tiles_.all().size() >= many_columns;
  }

  std::uint64_t bytes() const override { return bytes_; }
  bool has_values() const override { return has_values_; }
  Access access() const override { return access_; }

  void for_each_extent(const ExtentVisitor& visit) const override {
    if (!visit.enters(*this)) return;
    for (const auto& tile : tiles_.all()) tile.tensor.impl().for_each_extent(visit);
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    for (const auto& tile : tiles_.near(box)) {
      const std::optional<Box> common = intersection(tile.box, box);
      if (!common) continue;
      tile.tensor.impl().read(relative_to(*common, tile.box.start),
                              out.at(relative_to(*common, box.start).start), worker);
    }
  }

  std::unique_ptr<StringReader> strings(Worker& worker) const override {
    return std::make_unique<MosaicReader>(tiles_, shape(), worker);
  }

  std::optional<Tensor> part(const Box& box) const override {
    for (const auto& tile : tiles_.near(box)) {
      if (tile.box == box) return tile.tensor;
    }
    return std::nullopt;
  }

 private:
  std::vector<Tiles::Tile> tiles_of(std::vector<Piece> pieces) const {
    std::vector<Tiles::Tile> tiles;
    for (Piece& piece : pieces) {
      const Box box{std::move(piece.start), piece.tensor.shape()};
      if (piece.tensor.dtype() != dtype() || !lies_within(box, shape())) {
        throw data_loss("its part {} of {} does not fit in {} {}", to_string(box),
                        name_of(piece.tensor.dtype()), name_of(dtype()), to_string(shape()));
      }
      if (piece.tensor.elements() > 0) tiles.push_back({box_of_cells(*this, box), piece.tensor});
    }
    return tiles;
  }

  void check_cover() const {
    std::int64_t covered = 0;
    for (const auto& tile : tiles_.all()) {
      for (const auto& other : tiles_.near(tile.box)) {
        if (&other != &tile && intersection(tile.box, other.box)) {
          throw data_loss("its parts {} and {} overlap", to_string(tile.box), to_string(other.box));
        }
      }
      covered += tile.tensor.elements();
    }
    if (covered != element_count(shape())) {
      throw data_loss("a part is missing: the others hold {} of the {} elements of shape {}",
                      covered, element_count(shape()), to_string(shape()));
    }
  }

  Tiles tiles_;
  std::uint64_t bytes_ = 0;
  bool has_values_ = true;
  Access access_;
};

}  // namespace

Tensor mosaic(DType dtype, Shape shape, std::vector<Piece> pieces) {
  const Tensor joined = make_tensor<MosaicTensor>(dtype, std::move(shape), std::move(pieces));
  return joined.impl().part(whole(joined.impl().cells())).value_or(joined);
}

Tensor concatenate(std::span<const Tensor> parts, std::size_t axis) {
  const Tensor& first = parts.front();
  Shape shape = first.shape();
  shape[axis] = 0;
  std::vector<Piece> pieces;
  for (const Tensor& part : parts) {
    Shape fitting = first.shape();
    if (part.shape().size() == fitting.size()) fitting[axis] = part.shape()[axis];
    if (part.dtype() != first.dtype() || part.shape() != fitting) {
      throw invalid_argument("{} {} and {} {} cannot be joined along axis {}",
                             name_of(first.dtype()), to_string(first.shape()),
                             name_of(part.dtype()), to_string(part.shape()), axis);
    }
    pieces.push_back({Shape(shape.size()), part});
    pieces.back().start[axis] = shape[axis];
    shape[axis] += fitting[axis];
    check_shape(first.dtype(), shape);
  }
  return mosaic(first.dtype(), std::move(shape), std::move(pieces));
}

Tensor resize(const Tensor& source, const Shape& shape, const Padding& padding) {
  Shape kept = shape;
  for (std::size_t axis = 0; axis < kept.size(); ++axis) {
    kept[axis] = std::min(kept[axis], source.shape()[axis]);
  }
  Tensor grown = slice(source, whole(kept));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Box added = whole(grown.shape());
    added.start[axis] = added.size[axis];
    added.size[axis] = shape[axis] - added.start[axis];
    if (added.size[axis] == 0) continue;
    const Tensor fill = padding ? padding(grown, added, axis) : zeros(grown.dtype(), added.size);
    grown = concatenate(std::array{grown, fill}, axis);
  }
  return grown;
}

}  // namespace tensorgraft
