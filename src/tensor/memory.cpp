// Tensors whose values lie in memory.

#include "base/errors.h"
#include "tensor/kinds.h"
#include "tensor/window_copy.h"

namespace tensorgraft {
namespace {

class MemoryTensor final : public TensorImpl {
 public:
  MemoryTensor(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner,
               Shape strides)
      : TensorImpl(dtype, std::move(shape)),
        data_(static_cast<const std::byte*>(data)),
        owner_(std::move(owner)),
        strides_(strides.empty() ? dense_strides(cells(), cell_bytes()) : std::move(strides)) {
    if (holds_strings(dtype)) throw invalid_argument("strings have no fixed width");
    if (strides_.size() != cells().size()) throw invalid_argument("give one stride for each axis");
  }

  bool has_values() const override { return true; }

  void read(const Box& box, const Window& out, Worker& /*worker*/) const override {
    copy_box(data_, strides_, box, out, cell_bytes());
  }

  std::optional<Tensor> permuted(const AxisOrder& order) const override {
    return Tensor::from_memory(dtype(), in_order(shape(), order), data_, owner_,
                               in_order(strides_, order));
  }

 private:
  const std::byte* data_;
  std::shared_ptr<const void> owner_;
  Shape strides_;
};

/// String elements in memory. Elements beyond those given are empty.
class MemoryStrings final : public TensorImpl {
 public:
  MemoryStrings(DType dtype, Shape shape, std::vector<std::string> elements)
      : TensorImpl(dtype, std::move(shape)), elements_(std::move(elements)) {}

  bool has_values() const override { return true; }

  std::uint64_t bytes() const override {
    std::uint64_t total = 0;
    for (const std::string& element : elements_) total += element.size();
    return total;
  }

  std::unique_ptr<StringReader> strings(Worker& /*worker*/) const override {
    return std::make_unique<Reader>(elements_);
  }

 private:
  class Reader final : public StringReader {
   public:
    explicit Reader(std::span<const std::string> elements) : elements_(elements) {}

    std::string_view next() override {
      return next_ < elements_.size() ? std::string_view(elements_[next_++]) : "";
    }

   private:
    std::span<const std::string> elements_;
    std::size_t next_ = 0;
  };

  std::vector<std::string> elements_;
};

}  // namespace

Tensor Tensor::from_memory(DType dtype, Shape shape, const void* data,
                           std::shared_ptr<const void> owner, Shape byte_strides) {
  return make_tensor<MemoryTensor>(dtype, std::move(shape), data, std::move(owner),
                                   std::move(byte_strides));
}

Tensor Tensor::from_strings(Shape shape, std::vector<std::string> elements) {
  check_shape(DType::string, shape);
  if (std::ssize(elements) != element_count(shape)) {
    throw invalid_argument("{} strings do not fill shape {}", elements.size(), to_string(shape));
  }
  return make_tensor<MemoryStrings>(DType::string, std::move(shape), std::move(elements));
}

Tensor empty_strings(DType dtype, const Shape& shape) {
  return make_tensor<MemoryStrings>(dtype, shape, std::vector<std::string>());
}

}  // namespace tensorgraft
