#include "formats/onnx/sparse.h"

#include <algorithm>

#include "base/errors.h"
#include "io/cursor.h"
#include "tensor/kinds.h"

namespace tensorgraft::onnx {
namespace {

/// The bytes of an extent in order, whether or not they are encoded.
class ExtentStream {
 public:
  explicit ExtentStream(const Extent& extent)
      : decoder_(extent.decoder ? extent.decoder() : nullptr),
        cursor_(extent.decoder ? SourceRange{extent.range.source} : extent.range) {}

  void next(MutableBytes out) {
    if (decoder_) return decoder_->next(out);
    std::memcpy(out.data(), cursor_.take(out.size()).data(), out.size());
  }

 private:
  std::unique_ptr<Decoder> decoder_;
  Cursor cursor_;
};

class DenseDecoder final : public Decoder {
 public:
  /// `axes` are those that the indices count along.
  DenseDecoder(const Extent& values, const Extent& indices, Shape axes, std::size_t width)
      : values_(values),
        indices_(indices),
        axes_(std::move(axes)),
        width_(width),
        left_(values.range.size / width) {
    find_next();
  }

  void next(MutableBytes out) override {
    std::ranges::fill(out, std::byte{0});
    const auto end = position_ + static_cast<std::int64_t>(out.size() / width_);
    for (; next_ < end; find_next())
      values_.next(out.subspan((next_ - position_) * width_, width_));
    position_ = end;
  }

 private:
  void find_next() {
    const std::int64_t last = std::exchange(next_, std::numeric_limits<std::int64_t>::max());
    if (left_ == 0) return;
    --left_;
    next_ = 0;
    for (const std::int64_t size : axes_) {
      std::int64_t index = 0;
      indices_.next(std::as_writable_bytes(std::span(&index, 1)));
      if (index < 0 || index >= size) throw data_loss("damaged: an index lies outside its shape");
      next_ = (next_ * size) + index;
    }
    if (next_ <= last) throw data_loss("damaged: its indices are not in rising order");
  }

  ExtentStream values_;
  ExtentStream indices_;
  Shape axes_;
  std::size_t width_;
  std::uint64_t left_;
  /// In cells: how far the dense form has been decoded, and where the next value goes.
  std::int64_t position_ = 0;
  std::int64_t next_ = -1;
};

}  // namespace

Tensor dense_tensor(DType dtype, const Shape& shape, Extent values, Extent indices, bool is_flat) {
  const Tensor spec = Tensor::spec(dtype, shape);
  Extent dense{{values.range.source, values.range.offset, spec.bytes()}, values.tensor};
  dense.decoder = [values = std::move(values), indices = std::move(indices), dtype,
                   axes = is_flat ? Shape{spec.elements()} : shape] {
    return std::make_unique<DenseDecoder>(values, indices, axes, info(dtype).cell_bytes);
  };
  return stored(dtype, shape, std::make_shared<const Extent>(std::move(dense)));
}

}  // namespace tensorgraft::onnx
