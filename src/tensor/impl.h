#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/box.h"
#include "base/slicing.h"
#include "engine/access.h"
#include "engine/extent.h"
#include "kernels/numbers.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft {

class Engine;
class Worker;

/// Where the cells of a box go: the first one's address, and a stride in bytes for each axis.
struct Window {
  std::byte* data;
  Shape strides;

  Window at(const Shape& index) const { return {data + offset_of(index, strides), strides}; }
};

/// Where a tensor's values lie in a source, when they are stored unencoded: the range from its
/// first cell to its last, and the strides in bytes.
struct Placement {
  SourceRange range;
  Shape strides;
};

/// Yields the elements of a string or variant tensor in C order. The checksum has been checked by
/// the time that the last element is returned.
class StringReader {
 public:
  StringReader() = default;
  StringReader(const StringReader&) = delete;
  StringReader& operator=(const StringReader&) = delete;
  virtual ~StringReader() = default;

  /// The view is valid until the next call.
  virtual std::string_view next() = 0;
};

/// The parameters that map the integers of a quantized tensor to real values.
struct Quantization {
  /// Such as "per_tensor_affine".
  std::string scheme = "per_tensor_affine";
  double scale = 1;
  std::int64_t zero_point = 0;
  /// Per channel: the scales and the zero points, along `axis`.
  std::vector<Tensor> channels{};
  std::int64_t axis = 0;
};

/// For each axis of a permuted tensor, the axis of its source.
using AxisOrder = std::vector<std::size_t>;

/// One walk over the extents of a tensor.
class ExtentVisitor {
 public:
  template <typename Visit>
  ExtentVisitor(Visit visit) : visit_(std::move(visit)) {}  // NOLINT(google-explicit-constructor)

  void operator()(const Extent& extent) const { visit_(extent); }
  /// False for a tensor that the walk has met before. A kind with several sources must call this,
  /// or each round of splitting and joining a tensor would double the walk.
  bool enters(const TensorImpl& tensor) const { return entered_.insert(&tensor).second; }

 private:
  std::function<void(const Extent&)> visit_;
  mutable std::set<const TensorImpl*> entered_;
};

using SharedShape = std::shared_ptr<const Shape>;

/// The base of every kind of lazy tensor. Tensors are immutable: the state of a read belongs to its
/// job. This class itself has no values, and serves as the tensor of a spec.
class TensorImpl {
 public:
  TensorImpl(DType dtype, SharedShape shape);
  TensorImpl(DType dtype, Shape shape);
  TensorImpl(const TensorImpl&) = delete;
  TensorImpl& operator=(const TensorImpl&) = delete;
  virtual ~TensorImpl() = default;

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return *shape_; }
  const SharedShape& shared_shape() const { return shape_; }
  /// The shape in cells, in which boxes are given. It differs from shape() only for packed dtypes:
  /// the last axis is shorter or, where rows share a cell, there is only one axis.
  const Shape& cells() const { return packed_cells_ ? *packed_cells_ : *shape_; }
  std::int64_t cell_bytes() const { return info(dtype_).cell_bytes; }

  virtual std::uint64_t bytes() const;
  virtual bool has_values() const { return false; }
  virtual Access access() const { return {}; }
  /// For a tensor that is read in order: each band of this many indices of the first axis may be
  /// read by another thread. 0 means that all of it is one band.
  virtual std::int64_t band_rows() const { return 0; }
  virtual const Quantization* quantization() const { return nullptr; }
  /// Whether its integers come with quantization parameters, which cutting or joining would lose.
  bool has_scales() const { return quantization() != nullptr; }

  /// Reads cells of a fixed-width dtype. The box must lie inside the tensor, and not be empty.
  virtual void read(const Box& box, const Window& out, Worker& worker) const;

  // A kind for which some boxes cost far more than their size overrides these two, and reads with
  // read_or_spill().

  /// What reading a box directly costs beyond its own bytes, counted in bytes.
  virtual std::uint64_t waste_of(const Box& /*box*/) const { return 0; }
  virtual void read_directly(const Box& box, const Window& out, Worker& worker) const {
    read(box, out, worker);
  }

  /// A number that no other tensor has, not even a later one at this address. The spills of a job
  /// are kept by it, and it is assigned on first use.
  std::uint32_t serial() const;
  bool has_serial() const { return serial_.load(std::memory_order_relaxed) != 0; }

  /// For strings and variants. The reader must not outlive the tensor.
  virtual std::unique_ptr<StringReader> strings(Worker& worker) const;

  /// Visits the extents that the values come from, in the order of the values. This is a hint for
  /// reading ahead, so it may visit too many or too few.
  virtual void for_each_extent(const ExtentVisitor& /*visit*/) const {}
  /// The extent whose bytes are exactly this tensor's, so that its checksum can be reused.
  virtual const Extent* run() const { return nullptr; }
  virtual std::optional<Placement> placement() const { return std::nullopt; }
  /// An existing tensor, such as a stored partition, that holds exactly this box, if there is one.
  virtual std::optional<Tensor> part(const Box& /*box*/) const { return std::nullopt; }
  /// The result of reshape(), permute() or slice_along() with a step, if this kind has a better way
  /// than a wrapper.
  virtual std::optional<Tensor> reshaped(const Shape& /*shape*/) const { return std::nullopt; }
  virtual std::optional<Tensor> permuted(const AxisOrder& /*order*/) const { return std::nullopt; }
  virtual std::optional<Tensor> stepped(std::size_t /*axis*/, const Indices& /*indices*/) const {
    return std::nullopt;
  }

 private:
  DType dtype_;
  mutable std::atomic<std::uint32_t> serial_ = 0;
  SharedShape shape_;
  std::unique_ptr<const Shape> packed_cells_;
};

/// A tensor whose values come from one other tensor, its source.
class DerivedTensor : public TensorImpl {
 public:
  DerivedTensor(DType dtype, Shape shape, Tensor source)
      : TensorImpl(dtype, std::move(shape)), source_(std::move(source)) {}
  /// Keeps the source's shape.
  DerivedTensor(DType dtype, Tensor source)
      : TensorImpl(dtype, source.impl().shared_shape()), source_(std::move(source)) {}

  bool has_values() const override { return source().has_values(); }
  Access access() const override { return source().access(); }
  void for_each_extent(const ExtentVisitor& visit) const override {
    source().for_each_extent(visit);
  }

 protected:
  const TensorImpl& source() const { return source_.impl(); }
  const Tensor& source_tensor() const { return source_; }

 private:
  Tensor source_;
};

template <typename Impl, typename... Args>
Tensor make_tensor(Args&&... arguments) {
  return Tensor(std::make_shared<const Impl>(std::forward<Args>(arguments)...));
}

inline bool holds_strings(DType dtype) { return info(dtype).kind == DTypeKind::bytes; }
inline bool is_packed(DType dtype) { return info(dtype).cell_elements > 1; }

/// A box of elements as a box of cells. Throws invalid_argument unless it lies inside the tensor
/// and cuts through no cell.
Box box_of_cells(const TensorImpl& tensor, const Box& box);

/// Item `i` of the result is `values[order[i]]`.
template <typename T>
std::vector<T> in_order(const std::vector<T>& values, const AxisOrder& order) {
  std::vector<T> ordered;
  ordered.reserve(order.size());
  for (const std::size_t axis : order) ordered.push_back(values[axis]);
  return ordered;
}

/// The order that undoes `order`.
AxisOrder inverse_of(const AxisOrder& order);

/// Shares the blocks of a box out among tasks, in C order: one block to each, or one band of a
/// tensor that is read in order.
class BlockTasks {
 public:
  /// Calls its argument with each block of one task. The blocks count from the start of the box.
  using Blocks = std::function<void(const std::function<void(const Box&)>&)>;

  /// The tensor and the engine must outlive this.
  BlockTasks(const TensorImpl& tensor, Box box, const Engine& engine);

  bool is_done() const { return is_done_; }
  Blocks next();

 private:
  const TensorImpl& tensor_;
  Box box_;
  const Engine& engine_;
  std::int64_t next_row_ = 0;
  std::int64_t next_block_ = 0;
  bool is_done_;
};

/// Engine::expect(), for all extents of the tensor.
void expect_reads(const TensorImpl& tensor, Engine& engine);

/// Reads a box into C order at `out`.
void read_dense(const TensorImpl& tensor, const Box& box, std::byte* out, Worker& worker);

}  // namespace tensorgraft
