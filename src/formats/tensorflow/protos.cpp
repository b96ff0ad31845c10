#include "formats/tensorflow/protos.h"

#include <algorithm>
#include <array>

#include "base/box.h"
#include "base/errors.h"
#include "base/limits.h"
#include "codec/protobuf.h"

namespace tensorgraft::tensorflow {
namespace {

using Numbered = std::pair<int, DType>;

constexpr auto dtypes = std::to_array<Numbered>({
    {1, DType::float32},
    {2, DType::float64},
    {3, DType::int32},
    {4, DType::uint8},
    {5, DType::int16},
    {6, DType::int8},
    {7, DType::string},
    {8, DType::complex64},
    {9, DType::int64},
    {10, DType::boolean},
    {11, DType::qint8},
    {12, DType::quint8},
    {13, DType::qint32},
    {14, DType::bfloat16},
    {15, DType::qint16},
    {16, DType::quint16},
    {17, DType::uint16},
    {18, DType::complex128},
    {19, DType::float16},
    {21, DType::variant},
    {22, DType::uint32},
    {23, DType::uint64},
    {24, DType::float8_e5m2},
    {25, DType::float8_e4m3fn},
    {26, DType::float8_e4m3fnuz},
    {27, DType::float8_e4m3b11fnuz},
    {28, DType::float8_e5m2fnuz},
    {29, DType::int4},
    {30, DType::uint4},
    {31, DType::int2},
    {32, DType::uint2},
    {33, DType::float4_e2m1fn_x1},
});

constexpr std::int64_t reference_offset = 100;

bool spans_axis(const Partition& partition, std::size_t axis) {
  return (partition.whole_axes >> axis & 1) != 0;
}

/// Big-endian, in the fewest bytes, with the length in the top bits: so keys sort by value.
void append_ordered(std::string& key, std::int64_t value) {
  const std::int64_t magnitude = value < 0 ? ~value : value;
  int length = 1;
  while (length < 9 && magnitude >> (7 * length - 1) != 0) ++length;
  for (int i = 0; i < length; ++i) {
    const int shift = std::min(8 * (length - 1 - i), 63);
    const int flipped = std::clamp(length - (8 * i), 0, 8);
    key += static_cast<char>((value >> shift) ^ (0xff00 >> flipped));
  }
}

}  // namespace

DType dtype_from_number(std::int64_t number) {
  const auto found = std::ranges::find(
      dtypes, number > reference_offset ? number - reference_offset : number, &Numbered::first);
  return found == dtypes.end() ? DType::unknown : found->second;
}

std::optional<int> number_of(DType dtype) {
  const auto found = std::ranges::find(dtypes, dtype, &Numbered::second);
  return found == dtypes.end() ? std::nullopt : std::optional(found->first);
}

protobuf::NumberField value_field(DType dtype) {
  using enum protobuf::WireType;
  switch (dtype) {
    case DType::float32: return {5, fixed32};
    case DType::float64: return {6, fixed64};
    case DType::string: return {8, delimited};
    case DType::complex64: return {9, fixed32};
    case DType::int64: return {10, varint};
    case DType::boolean: return {11, varint};
    case DType::complex128: return {12, fixed64};
    case DType::float16:
    case DType::bfloat16: return {13, varint};
    case DType::uint32: return {16, varint};
    case DType::uint64: return {17, varint};
    default:
      if (info(dtype).kind == DTypeKind::integer) return {7, varint};
      throw unimplemented("{} cannot be read from a list of values", name_of(dtype));
  }
}

Shape parse_shape(std::string_view message) {
  Shape shape;
  // An axis takes four bytes or more, unless it is empty.
  shape.reserve(std::min(message.size() / 4, limits::rank));
  for (protobuf::Reader field(message); field.next();) {
    if (field.is(2)) shape.push_back(protobuf::integer_field(field.bytes(), 1));
    if (field.is(3) && field.integer() != 0) throw unimplemented("its rank is not known");
  }
  return shape;
}

std::string encode_shape(const Shape& shape) {
  std::string message;
  protobuf::Writer writer(message);
  for (const std::int64_t size : shape) {
    std::string dimension;
    if (size != 0) protobuf::Writer(dimension).add_int64(1, size);
    writer.add_message(2, dimension);
  }
  return message;
}

Partition parse_slice(std::string_view message, const Shape& shape) {
  const std::vector<std::string_view> extents = protobuf::repeated_field(message, 1);
  check_shape(DType::uint8, shape);
  if (extents.size() != shape.size()) throw data_loss("one of its slices has another rank");
  Partition partition{whole(shape)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    bool has_length = false;
    for (protobuf::Reader field(extents[axis]); field.next();) {
      if (field.is(1)) partition.box.start[axis] = field.integer();
      if (field.is(2)) partition.box.size[axis] = field.integer();
      has_length |= field.is(2);
    }
    if (!has_length) partition.whole_axes |= std::uint64_t{1} << axis;
  }
  if (!lies_within(partition.box, shape)) {
    throw data_loss("its slice {} is outside shape {}", to_string(partition.box), to_string(shape));
  }
  return partition;
}

std::string encode_slice(const Partition& partition) {
  std::string message;
  protobuf::Writer writer(message);
  for (std::size_t axis = 0; axis < partition.box.size.size(); ++axis) {
    std::string extent;
    protobuf::Writer fields(extent);
    if (partition.box.start[axis] != 0) fields.add_int64(1, partition.box.start[axis]);
    if (!spans_axis(partition, axis)) fields.add_int64(2, partition.box.size[axis]);
    writer.add_message(1, extent);
  }
  return message;
}

std::string slice_key(std::string_view name, const Partition& partition) {
  std::string key(1, '\0');
  for (const char c : name) {
    key += c;
    if (c == '\0' || c == '\xff') key += static_cast<char>(~c);
  }
  key += {'\0', '\1'};
  const std::size_t rank = partition.box.size.size();
  key += rank == 0 ? std::string(1, '\0') : std::string{'\1', static_cast<char>(rank)};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    append_ordered(key, partition.box.start[axis]);
    append_ordered(key, spans_axis(partition, axis) ? -1 : partition.box.size[axis]);
  }
  return key;
}

void check_version(std::string_view message) {
  const std::int64_t min_consumer = protobuf::integer_field(message, 2);
  if (min_consumer > 1) {
    throw unimplemented("it needs a reader of version {}, and tensorgraft's is 1", min_consumer);
  }
}

}  // namespace tensorgraft::tensorflow
