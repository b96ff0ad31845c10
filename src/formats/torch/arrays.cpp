#include "formats/torch/arrays.h"

#include <algorithm>

#include "base/errors.h"
#include "codec/npy.h"
#include "formats/torch/tensors.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

struct Array {
  Value data;
  Value dtype;
  Shape shape;
  bool fortran_order;
  /// Protocol 5 may store the axes in another order: `shape` is then as stored.
  Shape axes{};
};

std::optional<Array> parts_of(Value value) {
  if (!value.is(Type::object) || !value.module().starts_with("numpy")) return std::nullopt;
  const Value arguments = value[pickle::arguments];
  const Value state = value[pickle::state];
  if ((value.name() == "_reconstruct" || value.name() == "ndarray") && state.is(Type::tuple) &&
      state.items().size() == 5) {
    return Array{state[4], state[2], shape_in(state[1]), state[3].integer() != 0};
  }
  if (value.name() != "_frombuffer") return std::nullopt;
  const bool has_axes = arguments.items().size() > 4 && arguments[4].has_items();
  return Array{arguments[0], arguments[1], shape_in(arguments[2]), arguments[3].text() == "F",
               has_axes ? shape_in(arguments[4]) : Shape()};
}

std::optional<numpy::Descr> descr_of(Value dtype) {
  if (!dtype.is(Type::object) || dtype.name() != "dtype") return std::nullopt;
  const Value code = dtype[pickle::arguments][0];
  const Value state = dtype[pickle::state];
  if (!code.is_string() || !state.is(Type::tuple)) return std::nullopt;
  return numpy::parse_descr(std::string(state[1].text()) += code.text());
}

Shape permuted(const Shape& values, const Shape& axes) {
  Shape sorted = axes;
  std::ranges::sort(sorted);
  Shape result;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (sorted.size() != values.size() || sorted[i] != i)
      throw data_loss("its order of axes is damaged");
  }
  for (const std::int64_t axis : axes) result.push_back(values.at(axis));
  return result;
}

}  // namespace

std::optional<Tensor> array_in(Value value) {
  std::optional<Array> array = parts_of(value);
  const std::optional<numpy::Descr> descr = array ? descr_of(array->dtype) : std::nullopt;
  if (!array || !descr) return std::nullopt;
  std::string bytes = pickle::bytes_in(array->data).value_or("");
  const std::uint64_t size = bytes.size();
  if (size != Tensor::spec(descr->dtype, array->shape).bytes()) {
    throw data_loss("the pickle is damaged: {} bytes do not fill {} {}", size,
                    name_of(descr->dtype), to_string(array->shape));
  }
  Shape strides = array->fortran_order ? numpy::fortran_strides(descr->dtype, array->shape)
                                       : dense_strides(array->shape, 1);
  if (!array->axes.empty() && !array->shape.empty()) {
    strides = permuted(strides, array->axes);
    array->shape = permuted(array->shape, array->axes);
  }
  return stored(descr->dtype, array->shape,
                std::make_shared<const Extent>(
                    Extent{{memory_source("the pickle", std::move(bytes)), 0, size}, {}}),
                {0, strides, descr->big_endian});
}

Value pickled_array(pickle::Document& document, DType dtype, const Shape& shape,
                    std::string_view bytes) {
  const auto integer = [](std::int64_t value) { return Value::of_integer(value); };
  const Value type = document.call(document.global("numpy", "dtype"),
                                   {document.text(numpy::type_code_of(dtype).value_or("")),
                                    Value::of_bool(false), Value::of_bool(true)});
  type.items()[pickle::state] = document.node(
      Type::tuple,
      {integer(3), document.text("<"), {}, {}, {}, integer(-1), integer(-1), integer(0)});
  const Value sizes = document.node(Type::tuple);
  for (const std::int64_t size : shape) document.append(sizes, {integer(size)});
  // The one spelling that NumPy 1 and 2 both read without a warning.
  const Value array = document.call(document.global("numpy", "ndarray"),
                                    {document.node(Type::tuple, {integer(0)})});
  array.items()[pickle::state] = document.node(
      Type::tuple,
      {integer(1), sizes, type, Value::of_bool(false), document.text(bytes, Type::bytes)});
  return array;
}

}  // namespace tensorgraft::torch
