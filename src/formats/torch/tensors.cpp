#include "formats/torch/tensors.h"

#include <algorithm>
#include <array>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include "base/errors.h"
#include "base/text.h"
#include "formats/torch/arrays.h"
#include "formats/torch/dtypes.h"
#include "formats/torch/sparse.h"
#include "tensor/expression/expression.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

/// No true rebuild call has wrappers, or tensors within tensors, deeper than this.
constexpr int deepest_rebuild = 4;

constexpr auto rebuilders = std::to_array<std::string_view>({
    "_rebuild_tensor_v2",
    "_rebuild_tensor_v3",
    "_rebuild_tensor",
    "_rebuild_qtensor",
    "_rebuild_sparse_tensor",
    "_rebuild_meta_tensor_no_storage",
    "_rebuild_device_tensor_from_numpy",
    "_rebuild_device_tensor_from_cpu_tensor",
});

Value optional_item(Value sequence, std::size_t index) {
  return index < sequence.items().size() ? sequence[index] : Value();
}

void append_varint(std::string& bytes, std::uint64_t value) {
  protozero::add_varint_to_buffer(&bytes, value);
}

std::string identity_of(const void* address) {
  return encoded(std::bit_cast<std::uintptr_t>(address));
}

bool is_true(std::optional<Value> value) {
  return value && value->is(Type::boolean) && value->integer() != 0;
}

/// torch keeps a negation or a conjugation as a flag, and applies it only on reading.
Tensor with_signs_flipped(Tensor tensor, bool negated, bool conjugated) {
  const DTypeInfo& dtype = info(tensor.dtype());
  const bool is_complex = dtype.kind == DTypeKind::complex;
  if (!negated && !(conjugated && is_complex)) return tensor;
  const std::size_t width = dtype.cell_bytes;
  return map_cells(tensor, dtype.dtype,
                   [=](const std::byte* in, std::byte* out, std::size_t count, Worker&) {
                     std::memcpy(out, in, count * width);
                     for (std::byte* cell = out; cell < out + (count * width); cell += width) {
                       if (dtype.kind == DTypeKind::integer) {
                         std::uint64_t value = 0;
                         std::memcpy(&value, cell, width);
                         std::memcpy(cell, encoded(0 - value).data(), width);
                         continue;
                       }
                       if (is_complex && negated) cell[(width / 2) - 1] ^= std::byte{0x80};
                       if (!is_complex || negated != conjugated) cell[width - 1] ^= std::byte{0x80};
                     }
                   });
}

class Finder {
 public:
  Finder(const Archive& archive, const SharedText& name, IndexMemory& memory)
      : archive_(archive), name_(name), memory_(memory) {}

  std::optional<FoundTensor> find(Value value, int depth) const {
    if (depth > deepest_rebuild)
      throw data_loss("the pickle is damaged: a tensor is made of itself");
    const auto unique = [&](Tensor tensor) {
      return FoundTensor{std::move(tensor), identity_of(value.identity())};
    };
    if (std::optional<Tensor> array = array_in(value, archive_.source)) return unique(*array);
    const std::optional<RebuildCall> rebuild = RebuildCall::of(value);
    if (!rebuild) return std::nullopt;
    const std::string_view function = rebuild->function;
    const Value arguments = rebuild->arguments;
    if (function == "_rebuild_tensor_v3") {
      return view(arguments, dtype_of_global(arguments[6]), optional_item(arguments, 7));
    }
    if (function.starts_with("_rebuild_tensor"))
      return view(arguments, std::nullopt, optional_item(arguments, 6));
    if (function == "_rebuild_qtensor") return unique(quantized(arguments, depth));
    if (function == "_rebuild_sparse_tensor") return unique(sparse(arguments, depth));
    if (function == "_rebuild_meta_tensor_no_storage") {
      return unique(Tensor::spec(dtype_of_global(arguments[0]), shape_in(arguments[1])));
    }
    // A device without storages saves through the CPU, and bfloat16 as float32.
    const Tensor data = part(arguments[0], depth);
    const DType dtype = dtype_of_global(arguments[1]);
    return unique(is_floating(dtype) && is_floating(data.dtype()) ? evaluate(data, dtype) : data);
  }

 private:
  Tensor part(Value value, int depth) const {
    if (std::optional<FoundTensor> found = find(value, depth + 1)) return found->tensor;
    throw data_loss("the pickle is damaged: a part of it is no tensor");
  }

  /// From (storage, offset, size, stride, ...).
  FoundTensor view(Value arguments, std::optional<DType> stated, Value flags) const {
    const Storage storage = archive_.storage(arguments[0]);
    if (storage.extent->tensor.empty() && !name_.empty()) storage.extent->tensor = name_;
    const DType dtype = stated.value_or(storage.dtype);
    const Shape shape = shape_in(arguments[2]);
    // Offset and strides count elements of unknown width, so all of the storage stands for it.
    if (dtype == DType::unknown) {
      const bool is_dense =
          shape_in(arguments[3]) == dense_strides(Tensor::spec(dtype, shape).shape(), 1);
      return {raw_bytes(is_dense ? shape : Shape{0}, storage.extent), ""};
    }
    Layout layout{0, shape_in(arguments[3]), archive_.big_endian};
    if (layout.strides.size() != shape.size() ||
        __builtin_add_overflow(storage.offset, arguments[1].integer(), &layout.offset)) {
      throw data_loss("the pickle is damaged: strides {} do not go with shape {}",
                      to_string(layout.strides), to_string(shape));
    }
    if (is_packed(dtype)) {
      check_shape(dtype, shape);
      if (layout.strides != dense_strides(shape, 1))
        throw unimplemented("a view of {} cannot be read", name_of(dtype));
      layout.strides.clear();
    }
    const bool negated = is_true(flags.find("neg"));
    const bool conjugated = is_true(flags.find("conj"));

    std::string identity = identity_of(storage.extent.get());
    identity += static_cast<char>(dtype);
    identity += static_cast<char>((negated ? 1 : 0) | (conjugated ? 2 : 0));
    append_varint(identity, layout.offset);
    for (const std::int64_t size : shape) append_varint(identity, size);
    for (const std::int64_t stride : layout.strides) append_varint(identity, stride);
    Tensor tensor = memory_.stored(dtype, shape, storage.extent, layout);
    if (tensor.elements() == 0) identity.clear();
    return {with_signs_flipped(std::move(tensor), negated, conjugated), std::move(identity)};
  }

  /// Old files give a channel's parameters as a list.
  Tensor channels(Value value, int depth) const {
    if (!value.is_sequence()) return part(value, depth);
    const bool is_real = !value.items().empty() && value[0].is(Type::real);
    auto bytes = std::make_shared<std::string>();
    for (const Value item : value.items())
      *bytes += is_real ? encoded(item.real()) : encoded(item.integer());
    return Tensor::from_memory(is_real ? DType::float64 : DType::int64, {std::ssize(value.items())},
                               bytes->data(), bytes);
  }

  Tensor quantized(Value arguments, int depth) const {
    const Value stated = arguments[4];
    Quantization parameters{std::string(stated[0].name())};
    if (parameters.scheme.starts_with("per_channel")) {
      parameters.channels = {channels(stated[1], depth), channels(stated[2], depth)};
      parameters.axis = stated[3].integer();
    } else {
      parameters.scale = stated[1].real();
      parameters.zero_point = stated[2].integer();
    }
    return tensorgraft::quantized(view(arguments, std::nullopt, {}).tensor, std::move(parameters));
  }

  /// From (layout, (indices..., values, size, ...)).
  Tensor sparse(Value arguments, int depth) const {
    const Value layout = arguments[0];
    SparseTensor::Parts parts;
    parts.layout = layout.is(Type::object) ? std::string(layout[pickle::arguments][0].text())
                                           : "torch." + std::string(layout.name());
    const std::size_t count = parts.layout == SparseTensor::coo ? 2 : 3;
    for (std::size_t i = 0; i < count; ++i) parts.tensors.push_back(part(arguments[1][i], depth));
    parts.is_coalesced = is_true(optional_item(arguments[1], count + 1));
    return make_tensor<SparseTensor>(shape_in(arguments[1][count]), std::move(parts));
  }

  const Archive& archive_;
  const SharedText& name_;
  IndexMemory& memory_;
};

}  // namespace

std::optional<RebuildCall> RebuildCall::of(Value value) {
  if (!value.is(Type::object)) return std::nullopt;
  RebuildCall rebuild;
  Value function = value[pickle::callable];
  rebuild.arguments = value[pickle::arguments];
  for (int depth = 0; depth < deepest_rebuild; ++depth) {
    const Value arguments = rebuild.arguments;
    const std::string_view name = function.name();
    if (!function.is(Type::global) || !function.module().starts_with("torch") ||
        !arguments.is(Type::tuple))
      break;
    if (std::ranges::find(rebuilders, name) != rebuilders.end()) {
      rebuild.function = name;
      rebuild.requires_grad |=
          name.starts_with("_rebuild_tensor_v") && is_true(optional_item(arguments, 4));
      return rebuild;
    }
    if (name.starts_with("_rebuild_from_type")) {
      function = arguments[0];
      rebuild.subclass = arguments[1];
      rebuild.arguments = arguments[2];
      rebuild.attributes = arguments[3];
    } else if ((name.starts_with("_rebuild_parameter") || name == "Parameter") &&
               optional_item(arguments, 0).is(Type::object)) {
      rebuild.is_parameter = true;
      rebuild.requires_grad = arguments.items().size() == 1 || is_true(arguments[1]);
      if (name.ends_with("_with_state")) rebuild.attributes = arguments[3];
      function = arguments[0][pickle::callable];
      rebuild.arguments = arguments[0][pickle::arguments];
    } else {
      break;
    }
  }
  return std::nullopt;
}

std::optional<FoundTensor> find_tensor(const Archive& archive, Value value,
                                       const SharedText& name) {
  IndexMemory memory;
  return find_tensor(archive, value, name, memory);
}

std::optional<FoundTensor> find_tensor(const Archive& archive, Value value, const SharedText& name,
                                       IndexMemory& memory) {
  if (!value.is(Type::object)) return std::nullopt;
  return within_tensor(name, [&] { return Finder(archive, name, memory).find(value, 0); });
}

Shape shape_in(Value sizes) {
  if (sizes.is(Type::object)) sizes = sizes[pickle::arguments][0];
  Shape shape;
  shape.reserve(sizes.items().size());
  for (const Value size : sizes.items()) shape.push_back(size.integer());
  return shape;
}

Value tuple_of(pickle::Document& document, const Shape& shape) {
  const Value tuple = document.node(Type::tuple);
  for (const std::int64_t size : shape) document.append(tuple, {Value::of_integer(size)});
  return tuple;
}

}  // namespace tensorgraft::torch
