#include "formats/onnx/values.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/sparse.h"
#include "tensor/kinds.h"

namespace tensorgraft::onnx {
namespace {

/// By the number of a TensorProto.DataType.
DType dtype_of(const TensorMessage& tensor) {
  using enum DType;
  constexpr std::array dtypes{
      unknown,         float32,     uint8,           int8,       uint16,   int16,
      int32,           int64,       string,          boolean,    float16,  float64,
      uint32,          uint64,      complex64,       complex128, bfloat16, float8_e4m3fn,
      float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, uint4,      int4,     float4_e2m1fn_x1,
      float8_e8m0fnu};
  if (tensor.type <= 0) throw data_loss("damaged: it has no dtype");
  return tensor.type < std::ssize(dtypes) ? dtypes.at(tensor.type) : unknown;
}

bool has_nibbles(DType dtype) {
  return dtype == DType::int4 || dtype == DType::uint4 || dtype == DType::float4_e2m1fn_x1;
}

protobuf::NumberField typed_field(DType dtype) {
  if (dtype == DType::float32 || dtype == DType::complex64)
    return {tensor_field::float_data, protobuf::fixed32};
  if (dtype == DType::float64 || dtype == DType::complex128)
    return {tensor_field::double_data, protobuf::fixed64};
  if (dtype == DType::uint32 || dtype == DType::uint64)
    return {tensor_field::uint64_data, protobuf::varint};
  return {dtype == DType::int64 ? tensor_field::int64_data : tensor_field::int32_data,
          protobuf::varint};
}

/// Empty for a dtype that is not known.
std::optional<std::uint64_t> stored_bytes(const TensorMessage& tensor) {
  const DType dtype = dtype_of(tensor);
  const std::uint64_t bytes = Tensor::spec(dtype, tensor.shape).bytes();
  if (dtype == DType::unknown) return std::nullopt;
  return has_nibbles(dtype) ? (bytes + 1) / 2 : bytes;
}

/// Whether a file, once its links are followed, lies in the folder of the model or of the model's
/// own link, as it does in Hugging Face's cache.
bool lies_with(const Path& data, const Path& model) {
  namespace fs = std::filesystem;
  if (&data.files() != &local_file_system()) return true;
  std::error_code ignored;
  const fs::path real = fs::canonical(data.text(), ignored);
  const auto holds_it = [&](const fs::path& folder) {
    return !folder.empty() && std::ranges::mismatch(folder, real).in1 == folder.end();
  };
  const fs::path named = fs::absolute(model.text(), ignored);
  return holds_it(fs::canonical(named.parent_path(), ignored)) ||
         holds_it(fs::canonical(named, ignored).parent_path());
}

}  // namespace

const SourcePtr& ValueStore::open(const std::string& location) {
  if (const auto known = external_.find(location); known != external_.end()) return known->second;
  const auto leads_outside = [&] {
    return invalid_argument("its values are said to lie in {}, which is outside the model's folder",
                            in_quotes(location))
        .in_file(path_.text());
  };
  Path path = path_.parent();
  for (const std::string_view segment : split(location, '/')) {
    if (segment == ".") continue;
    if (!is_plain_file_name(segment)) throw leads_outside();
    path = path.child(segment);
  }
  if (!path.is_file())
    throw not_found("this file of the model's values is missing. Copy or download it")
        .in_file(path.text());
  if (!lies_with(path, path_)) throw leads_outside();
  return external_.emplace(location, path.open()).first->second;
}

SourceRange ValueStore::external_range(const TensorMessage& tensor) {
  const auto number = [&](const char* key) -> std::optional<std::uint64_t> {
    if (!tensor.external.contains(key)) return std::nullopt;
    if (const auto parsed = parse_unsigned(tensor.external.at(key))) return parsed;
    throw data_loss("damaged: the {} of its values is {}", key, in_quotes(tensor.external.at(key)));
  };
  if (!tensor.external.contains("location") || tensor.external.at("location").empty())
    throw data_loss("damaged: it does not say where its values lie");
  const SourcePtr& file = open(tensor.external.at("location"));
  const std::uint64_t offset = number("offset").value_or(0);
  const std::uint64_t rest = file->size() - std::min(offset, file->size());
  const SourceRange range{file, offset,
                          number("length").value_or(stored_bytes(tensor).value_or(rest))};
  file->require(range.offset, range.size);
  return range;
}

Extent ValueStore::extent_of(const TensorMessage& tensor, const std::string& name) {
  const std::optional<std::uint64_t> bytes = stored_bytes(tensor);
  const DType dtype = dtype_of(tensor);
  const protobuf::Field& data = tensor.data;
  const protobuf::NumberField typed = typed_field(dtype);
  Extent extent{
      tensor.is_external ? external_range(tensor) : SourceRange{file_, data.payload, data.size()},
      name};
  const bool is_range =
      tensor.is_external || data.number == tensor_field::raw_data ||
      (typed.wire != protobuf::varint && data.number == typed.number && data.size() == bytes);
  const protobuf::Field& message = tensor.message->field;
  // Each value of a list takes at least a byte.
  const bool fits =
      is_range ? extent.range.size == bytes : bytes <= message.size() * info(dtype).cell_bytes;
  if (bytes && !fits)
    throw data_loss("damaged: its shape {} needs {}, which it does not have",
                    to_string(tensor.shape), counted(*bytes, "byte"));
  if (is_range || !bytes) return extent;
  extent.range = {file_, message.payload, *bytes};
  extent.decoder = [range = SourceRange{file_, message.payload, message.size()}, typed, dtype] {
    return std::make_unique<protobuf::NumberDecoder>(Cursor(range), typed, info(dtype).cell_bytes);
  };
  return extent;
}

Tensor ValueStore::dense_of(const Value& value, DType dtype) {
  const Shape& listed = value.indices->shape;
  const Tensor spec = Tensor::spec(dtype, value.dense_shape);
  const bool is_flat = listed.size() == 1;
  if (dtype == DType::unknown || has_nibbles(dtype))
    throw unimplemented("a sparse tensor of {} is not read", name_of(dtype));
  if (value.tensor->shape.size() != 1 || dtype_of(*value.indices) != DType::int64 ||
      listed != (is_flat ? value.tensor->shape
                         : Shape{value.tensor->shape[0], std::ssize(value.dense_shape)}))
    throw data_loss("damaged: its indices do not fit its values");
  if (spec.bytes() > limits::expansion(file_->size()))
    throw limit_exceeded("a sparse tensor stands for far more than the file holds");
  return dense_tensor(dtype, value.dense_shape, extent_of(*value.tensor, value.name),
                      extent_of(*value.indices, value.name), is_flat);
}

std::optional<Tensor> ValueStore::tensor_of(const Value& value) {
  const DType dtype = dtype_of(*value.tensor);
  const Shape& shape = value.tensor->shape;
  if (dtype == DType::string) return std::nullopt;
  if (value.indices != nullptr) return dense_of(value, dtype);
  const auto extent = std::make_shared<const Extent>(extent_of(*value.tensor, value.name));
  if (dtype == DType::unknown) return raw_bytes(shape, extent);
  if (!has_nibbles(dtype)) return stored(dtype, shape, extent);
  const auto split_bytes = [](const std::byte* in, std::byte* out, std::size_t groups,
                              std::size_t /*width*/) {
    for (std::size_t i = 0; i < groups; ++i) {
      out[2 * i] = in[i] & std::byte{15};
      out[(2 * i) + 1] = in[i] >> 4;
    }
  };
  const Tensor bytes =
      stored(DType::uint8, {static_cast<std::int64_t>(extent->range.size)}, extent);
  return reshape(unpack(bytes, element_count(shape), {dtype, 0, 1, 2, split_bytes}), shape);
}

Tensor as_stored(const Tensor& tensor) {
  if (!has_nibbles(tensor.dtype())) return tensor;
  const std::int64_t pairs = (tensor.elements() + 1) / 2;
  const Tensor flat = resize(reshape(tensor, {tensor.elements()}), {2 * pairs});
  return zip_cells({slice_along(flat, 0, 0, pairs, 2), slice_along(flat, 0, 1, pairs, 2)},
                   DType::uint8,
                   [](std::span<const std::byte* const> in, std::byte* out, std::size_t count) {
                     for (std::size_t i = 0; i < count; ++i)
                       out[i] = (in[0][i] & std::byte{15}) | in[1][i] << 4;
                   });
}

}  // namespace tensorgraft::onnx
