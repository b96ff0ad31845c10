#include <nanobind/ndarray.h>

#include "base/buffers.h"
#include "base/errors.h"
#include "bindings.h"
#include "tensor/kinds.h"
#include "tensor/stream.h"

namespace tensorgraft::python {
namespace {

using ByteArray = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;
using ReadOnlyBytes = nb::ndarray<nb::numpy, const std::uint8_t, nb::ndim<1>>;
/// Scheme, scale, zero point, the channels' scales and zero points, and their axis.
using Scales = std::tuple<std::string, double, std::int64_t, std::vector<Tensor>, std::int64_t>;

/// A tensor on a device or in a session, which Python fetches only if a job reads it.
class DeferredTensor final : public TensorImpl {
 public:
  DeferredTensor(DType dtype, Shape shape, nb::object fetch)
      : TensorImpl(dtype, std::move(shape)), fetch_(shared(std::move(fetch))) {}

  bool has_values() const override { return true; }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    if (box.size == cells()) return fetch().impl().read(box, out, worker);
    worker.once<Tensor>(this, [&] { return fetch(); }).impl().read(box, out, worker);
  }

  std::unique_ptr<StringReader> strings(Worker& worker) const override {
    return worker.once<Tensor>(this, [&] { return fetch(); }).impl().strings(worker);
  }

 private:
  Tensor fetch() const {
    const nb::gil_scoped_acquire gil;
    auto tensor = nb::cast<Tensor>((*fetch_)());
    if (tensor.shape() != shape() || tensor.impl().cell_bytes() != cell_bytes()) {
      throw invalid_argument("its dtype or shape has changed since it was given");
    }
    return tensor;
  }

  std::shared_ptr<const nb::object> fetch_;
};

template <typename T>
nb::capsule owner_of(std::shared_ptr<T> memory) {
  return nb::capsule(new std::shared_ptr<T>(std::move(memory)),
                     [](void* held) noexcept { delete static_cast<std::shared_ptr<T>*>(held); });
}

ByteArray array_of(const Buffer& buffer, std::size_t size) {
  return {buffer.get(), {size}, owner_of(buffer)};
}

std::vector<ByteArray> read_whole(const std::vector<Tensor>& tensors, const JobOptions& job) {
  std::vector<std::uint64_t> sizes;
  std::uint64_t total = 0;
  for (const Tensor& tensor : tensors) total += sizes.emplace_back(tensor.bytes());
  std::vector<Buffer> buffers;
  {
    const nb::gil_scoped_release released;
    buffers = allocate_buffers(sizes);
    std::vector<ReadRequest> requests;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      requests.push_back({&tensors[i].impl(), whole(tensors[i].impl().cells()), buffers[i].get()});
    }
    Engine engine(job, total);
    read_all(requests, engine);
    engine.verify_once();
  }
  std::vector<ByteArray> arrays;
  for (std::size_t i = 0; i < tensors.size(); ++i) arrays.push_back(array_of(buffers[i], sizes[i]));
  return arrays;
}

/// `slices` has a start, a count and a step for each axis. `picks` then has indices for some axes.
ByteArray read_part(const Tensor& tensor,
                    const std::vector<std::tuple<std::int64_t, std::int64_t, std::int64_t>>& slices,
                    const std::map<std::size_t, Shape>& picks, const JobOptions& job) {
  Tensor part = tensor;
  for (std::size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const auto [start, count, step] = slices.at(axis);
    part = slice_along(part, axis, start, count, step);
  }
  for (const auto& [axis, indices] : picks)
    part = gather(part, std::make_shared<const Shape>(indices), axis);
  const Buffer buffer = allocate_buffer(part.bytes());
  {
    const nb::gil_scoped_release released;
    const ReadRequest request{&part.impl(), whole(part.impl().cells()), buffer.get(),
                              part.bytes() < tensor.bytes()};
    Engine engine(job, part.bytes());
    read_all({&request, 1}, engine);
    verify_slice(tensor.impl(), part.bytes(), engine);
  }
  return array_of(buffer, part.bytes());
}

std::vector<nb::bytes> read_strings(const Tensor& tensor) {
  std::vector<std::string> strings;
  {
    const nb::gil_scoped_release released;
    strings = tensor.read_strings();
  }
  std::vector<nb::bytes> elements;
  elements.reserve(strings.size());
  for (const std::string& text : strings) elements.emplace_back(text.data(), text.size());
  return elements;
}

std::pair<ReadOnlyBytes, Shape> view(const Tensor& tensor, const JobOptions& job) {
  const std::optional<Placement> placement = tensor.impl().placement();
  const auto file = placement ? placement->range.source->map() : nullptr;
  if (!placement || !file) {
    throw invalid_argument(
        "its values do not lie in a file as they are: it is cast, resized, partitioned, "
        "compressed, big-endian or no numbers. Read a copy instead");
  }
  if (is_checked_on_first_touch(tensor.impl())) {
    const nb::gil_scoped_release released;
    verify_once(tensor, job);
  }
  return {ReadOnlyBytes(reinterpret_cast<const std::uint8_t*>(file.get() + placement->range.offset),
                        {placement->range.size}, owner_of(file)),
          placement->strides};
}

/// For the dtypes that NumPy cannot hand over itself.
nb::ndarray<> dlpack_of(const ByteArray& bytes, const std::vector<std::size_t>& shape,
                        const std::string& name) {
  using Code = nb::dlpack::dtype_code;
  const std::map<DType, Code> codes{{DType::bfloat16, Code::Bfloat},
                                    {DType::float8_e4m3b11fnuz, Code::Float8_E4M3B11FNUZ},
                                    {DType::float8_e4m3fn, Code::Float8_E4M3FN},
                                    {DType::float8_e4m3fnuz, Code::Float8_E4M3FNUZ},
                                    {DType::float8_e5m2, Code::Float8_E5M2},
                                    {DType::float8_e5m2fnuz, Code::Float8_E5M2FNUZ},
                                    {DType::float8_e8m0fnu, Code::Float8_E8M0FNU}};
  const DType dtype = parse_dtype(name);
  if (!codes.contains(dtype)) throw nb::buffer_error("DLPack has no such dtype");
  const nb::dlpack::dtype type{static_cast<std::uint8_t>(codes.at(dtype)),
                               static_cast<std::uint8_t>(8 * info(dtype).cell_bytes), 1};
  return {bytes.data(), shape.size(), shape.data(), owner_of(std::make_shared<ByteArray>(bytes)),
          nullptr,      type};
}

std::optional<Scales> quantization_of(const Tensor& tensor) {
  const Quantization* quantized = tensor.impl().quantization();
  if (quantized == nullptr) return std::nullopt;
  const auto& [scheme, scale, zero_point, channels, axis] = *quantized;
  return Scales{scheme, scale, zero_point, channels, axis};
}

void bind_constructors(nb::class_<Tensor>& tensor) {
  tensor
      .def_static("from_memory",
                  [](const std::string& dtype, Shape shape, std::uintptr_t address, Shape strides,
                     nb::object owner) {
                    // NOLINTNEXTLINE(performance-no-int-to-ptr): NumPy and torch give a number.
                    const auto* data = reinterpret_cast<const void*>(address);
                    return Tensor::from_memory(parse_dtype(dtype), std::move(shape), data,
                                               shared(std::move(owner)), std::move(strides));
                  })
      .def_static("from_strings",
                  [](Shape shape, const std::vector<nb::bytes>& elements) {
                    std::vector<std::string> strings;
                    strings.reserve(elements.size());
                    for (const nb::bytes& bytes : elements)
                      strings.emplace_back(bytes.c_str(), bytes.size());
                    return Tensor::from_strings(std::move(shape), std::move(strings));
                  })
      .def_static("spec",
                  [](const std::string& dtype, Shape shape) {
                    return Tensor::spec(parse_dtype(dtype), std::move(shape));
                  })
      .def_static("deferred",
                  [](const std::string& dtype, Shape shape, nb::object fetch) {
                    return make_tensor<DeferredTensor>(parse_dtype(dtype), std::move(shape),
                                                       std::move(fetch));
                  })
      .def_static("mosaic",
                  [](Shape shape, const std::vector<std::pair<Shape, Tensor>>& parts) {
                    std::vector<Piece> pieces;
                    pieces.reserve(parts.size());
                    for (const auto& [start, part] : parts) pieces.push_back({start, part});
                    return mosaic(parts.at(0).second.dtype(), std::move(shape), std::move(pieces));
                  })
      .def("quantized", [](const Tensor& integers, const Scales& given) {
        const auto& [scheme, scale, zero_point, channels, axis] = given;
        return quantized(integers, {scheme, scale, zero_point, channels, axis});
      });
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::class_<Tensor> tensor(module, "Tensor");
  bind_constructors(tensor);
  tensor.def_prop_ro("dtype", [](const Tensor& self) { return std::string(name_of(self.dtype())); })
      .def_prop_ro(
          "shape", [](const Tensor& self) { return tuple_of(self.shape()); },
          nb::sig("def shape(self, /) -> tuple[int, ...]"))
      .def_prop_ro("nbytes", &Tensor::bytes)
      .def_prop_ro("has_values", &Tensor::has_values)
      .def_prop_ro("cells", [](const Tensor& self) { return self.impl().cells(); })
      .def_prop_ro("quantization", quantization_of)
      .def("read_part", read_part, nb::arg("slices"), nb::arg("picks"), nb::arg("job"))
      .def("read_strings", read_strings)
      .def("verify_once", verify_once, WithoutGil())
      .def("respelled",
           [](const Tensor& self, const std::string& dtype) {
             return respelled(self, parse_dtype(dtype));
           })
      .def("view", view);
  module.def("read", read_whole);
  module.def("verify", verify_all, WithoutGil());
  module.def("dlpack", dlpack_of,
             nb::sig("def dlpack(data: object, shape: Sequence[int], dtype: str, /) -> object"));
  module.def("cell_of", [](const std::string& dtype) {
    const DTypeInfo& cell = info(parse_dtype(dtype));
    return std::pair(cell.cell_elements, cell.cell_bytes);
  });
}

}  // namespace tensorgraft::python
