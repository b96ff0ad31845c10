#include "formats/tensorflow/constant.h"

#include <array>

#include "base/errors.h"
#include "base/limits.h"
#include "formats/tensorflow/protos.h"
#include "io/framed_source.h"
#include "tensor/kinds.h"

namespace tensorgraft::tensorflow {
namespace {

/// The values in a typed field. If there are too few, the last one repeats; none means zeros.
Tensor listed_values(const Constant& constant, const SourcePtr& file, const std::string& name) {
  const Tensor spec = Tensor::spec(constant.dtype, constant.shape);
  const std::size_t width = info(constant.dtype).cell_bytes;
  const SourceRange message{file, constant.message->field.payload, constant.message->field.size()};
  const auto decoder = [message, width, field = value_field(constant.dtype)] {
    return std::make_unique<protobuf::NumberDecoder>(Cursor(message), field, width);
  };
  std::int64_t count = 0;
  std::string last(width, '\0');
  for (const auto values = decoder(); values->read(mutable_bytes_of(last)) == width;) ++count;
  if (count > spec.elements()) throw data_loss("it holds more values than its shape says");

  const auto values = std::make_shared<Extent>(Extent{{file, message.offset, count * width}, name});
  values->decoder = decoder;
  const SourceRange copy{copied_source(file, last), 0, width};
  const Tensor listed = stored(constant.dtype, {count}, values);
  const Tensor repeated =
      stored(constant.dtype, {spec.elements() - count},
             std::make_shared<const Extent>(Extent{copy, name}), {.strides = {0}});
  return reshape(concatenate(std::array{listed, repeated}, 0), constant.shape);
}

}  // namespace

Constant read_constant(Cursor& cursor, NestPtr message) {
  Constant constant{std::move(message)};
  protobuf::for_each_field(cursor, constant.message->field, [&](const protobuf::Field& field) {
    if (field.number == 1)
      constant.dtype = dtype_from_number(static_cast<std::int64_t>(field.integer));
    if (field.number == 2)
      constant.shape = parse_shape(read_payload(cursor, field, limits::name_bytes));
    // An empty packed list is a tag and one byte of length.
    if (field.number >= content_field &&
        field.end > field.length_start + (field.wire == protobuf::delimited ? 1 : 0))
      constant.values.add(field);
  });
  return constant;
}

Tensor values_of(const Constant& constant, const SourcePtr& file, const std::string& name) {
  const Tensor spec = Tensor::spec(constant.dtype, constant.shape);
  const protobuf::Field& last = constant.values.last;
  if (constant.values.count == 0) return zeros(constant.dtype, constant.shape);
  const auto extent =
      std::make_shared<const Extent>(Extent{{file, last.payload, last.size()}, name});
  if (constant.dtype == DType::unknown) return raw_bytes(constant.shape, extent);
  const bool is_range =
      last.number == content_field || value_field(constant.dtype).wire != protobuf::varint;
  if (constant.values.count == 1 && is_range && last.size() == spec.bytes())
    return stored(constant.dtype, constant.shape, extent);
  if (last.number == content_field)
    throw data_loss("damaged: it has {} bytes, and its shape needs {}", last.size(), spec.bytes());
  return listed_values(constant, file, name);
}

}  // namespace tensorgraft::tensorflow
