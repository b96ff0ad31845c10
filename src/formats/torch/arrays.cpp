#include "formats/torch/arrays.h"

#include <algorithm>

#include "base/box.h"
#include "base/errors.h"
#include "base/text.h"
#include "codec/npy.h"
#include "codec/pickle_bytes.h"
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

/// Checked at once, since any number of arrays that are not numeric may share one long tuple.
Shape sizes_in(Value sizes) {
  Shape shape = shape_in(sizes);
  check_shape(DType::uint8, shape);
  return shape;
}

/// NumPy's own state is ([version,] shape, dtype, is_fortran, data).
std::optional<Array> from_state(Value state) {
  if (!state.is(Type::tuple) || state.items().size() < 4 || state.items().size() > 5)
    return std::nullopt;
  const std::span<const Value> items = state.items().last(4);
  return Array{items[3], items[1], sizes_in(items[0]), items[2].integer() != 0};
}

std::optional<Array> parts_of(Value value) {
  if (!value.is(Type::object)) return std::nullopt;
  if (value.name() == "NumpyArrayWrapper" && !value[pickle::appended].is(Type::none)) {
    const Value data = value[pickle::appended];
    if (data.is(Type::object)) return from_state(data[pickle::state]);
    return Array{data, value.at("dtype"), sizes_in(value.at("shape")),
                 value.at("order").text() == "F"};
  }
  const Value arguments = value[pickle::arguments];
  if (value.module().starts_with("jax") && contains(value.name(), "reconstruct"))
    return arguments.items().size() > 2 ? from_state(arguments[2]) : std::nullopt;
  if (!value.module().starts_with("numpy")) return std::nullopt;
  if (value.name() == "_reconstruct" || value.name() == "ndarray")
    return from_state(value[pickle::state]);
  if (value.name() != "_frombuffer") return std::nullopt;
  const bool has_axes = arguments.items().size() > 4 && arguments[4].has_items();
  return Array{arguments[0], arguments[1], sizes_in(arguments[2]), arguments[3].text() == "F",
               has_axes ? sizes_in(arguments[4]) : Shape()};
}

/// ml_dtypes has our names for its types, but stores the narrow floats one to a byte.
std::optional<numpy::Descr> descr_of_class(Value type) {
  if (type.name() == "float4_e2m1fn") return numpy::Descr{DType::float4_e2m1fn_x1, false};
  try {
    const DType dtype = parse_dtype(type.name());
    if (!is_packed(dtype) && !holds_strings(dtype)) return numpy::Descr{dtype, false};
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is listed as a value left out.
  }
  return std::nullopt;
}

std::optional<numpy::Descr> descr_of(Value dtype) {
  if (!dtype.is(Type::object) || dtype.name() != "dtype") return std::nullopt;
  const Value code = dtype[pickle::arguments][0];
  const Value state = dtype[pickle::state];
  if (code.is(Type::global)) return descr_of_class(code);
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

bool is_array(Value value) { return parts_of(value).has_value(); }

std::optional<Value> objects_in(Value value) {
  const std::optional<Array> array = parts_of(value);
  if (!array || !array->data.is(Type::list)) return std::nullopt;
  return array->shape.empty() ? array->data[0] : array->data;
}

std::optional<Tensor> array_in(Value value, const SourcePtr& file) {
  std::optional<Array> array = parts_of(value);
  const std::optional<numpy::Descr> descr = array ? descr_of(array->dtype) : std::nullopt;
  if (!array || !descr) return std::nullopt;
  const std::uint64_t size = Tensor::spec(descr->dtype, array->shape).bytes();
  auto extent = std::make_shared<const Extent>(pickle::Payload(array->data, file).extent(0, size));
  Shape strides = array->fortran_order ? numpy::fortran_strides(descr->dtype, array->shape)
                                       : dense_strides(array->shape, 1);
  if (!array->axes.empty() && !array->shape.empty()) {
    strides = permuted(strides, array->axes);
    array->shape = permuted(array->shape, array->axes);
  }
  return stored(descr->dtype, array->shape, std::move(extent), {0, strides, descr->big_endian});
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
  const Value sizes = tuple_of(document, shape);
  // The one spelling that NumPy 1 and 2 both read without a warning.
  const Value array = document.call(document.global("numpy", "ndarray"),
                                    {document.node(Type::tuple, {integer(0)})});
  array.items()[pickle::state] = document.node(
      Type::tuple,
      {integer(1), sizes, type, Value::of_bool(false), document.text(bytes, Type::bytes)});
  return array;
}

}  // namespace tensorgraft::torch
