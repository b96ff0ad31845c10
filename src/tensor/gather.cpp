#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

class GatheredRows final : public DerivedTensor {
 public:
  GatheredRows(const Tensor& source, Shape shape, std::vector<std::int64_t> rows)
      : DerivedTensor(source.dtype(), std::move(shape), source), rows_(std::move(rows)) {}

  /// Rows that are consecutive in the source are read in one call.
  void read(const Box& box, const Window& out, Worker& worker) const override {
    const auto rows = std::span(rows_).subspan(box.start[0], box.size[0]);
    Box part = box;
    Window window = out;
    for (std::size_t first = 0, end = 0; first < rows.size(); first = end) {
      for (++end; end < rows.size() && rows[end] == rows[end - 1] + 1;) ++end;
      part.start[0] = rows[first];
      part.size[0] = static_cast<std::int64_t>(end - first);
      source().read(part, window, worker);
      window.data += part.size[0] * out.strides[0];
    }
  }

 private:
  std::vector<std::int64_t> rows_;
};

}  // namespace

Tensor gather(const Tensor& source, std::vector<std::int64_t> indices, std::size_t axis) {
  Shape shape = source.shape();
  if (axis > 0) {
    AxisOrder swap(shape.size());
    std::iota(swap.begin(), swap.end(), 0);
    std::swap(swap[0], swap[axis]);
    return permute(gather(permute(source, swap), std::move(indices)), swap);
  }
  if (holds_strings(source.dtype())) throw unimplemented("strings cannot be reordered");
  if (is_packed(source.dtype()) && source.impl().cells().size() < 2) {
    throw invalid_argument("{} packs several rows together, so they cannot move",
                           name_of(source.dtype()));
  }
  for (const std::int64_t index : indices) {
    if (index < 0 || index >= shape[0]) {
      throw invalid_argument("index {} is outside an axis of size {}", index, shape[0]);
    }
  }
  shape[0] = std::ssize(indices);
  return make_tensor<GatheredRows>(source, std::move(shape), std::move(indices));
}

}  // namespace tensorgraft
