#include "codec/protobuf_stream.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft::protobuf {
namespace {

Error malformed_field(std::uint64_t offset) {
  return data_loss("a protobuf field is damaged").at_offset(offset);
}

}  // namespace

Field read_field(Cursor& cursor, std::uint64_t end) {
  const std::uint64_t start = cursor.position();
  const std::uint64_t tag = cursor.varint();
  Field field{tag >> 3, static_cast<WireType>(tag & 7), start, cursor.position(), 0, 0};
  std::uint64_t size = 0;
  switch (field.number == 0 ? 7 : tag & 7) {
    case varint: field.integer = cursor.varint(); break;
    case delimited: size = cursor.varint(); break;
    case fixed32: size = 4; break;
    case fixed64: size = 8; break;
    default: throw malformed_field(start);
  }
  field.payload = cursor.position();
  if (!fits(field.payload, size, end)) {
    throw data_loss("truncated or damaged: a protobuf field of {} has room for {}",
                    counted(size, "byte"), end - std::min(end, field.payload))
        .at_offset(start);
  }
  field.end = field.payload + size;
  return field;
}

void for_each_field(Cursor& cursor, std::uint64_t end,
                    const std::function<void(const Field&)>& visit) {
  while (cursor.position() < end) {
    const Field field = read_field(cursor, end);
    visit(field);
    cursor.skip(field.end - cursor.position());
  }
}

void for_each_field(Cursor& cursor, const Field& field,
                    const std::function<void(const Field&)>& visit) {
  if (field.wire != delimited) throw malformed_field(field.start);
  for_each_field(cursor, field.end, visit);
}

std::string read_payload(Cursor& cursor, const Field& field, std::uint64_t limit) {
  if (field.wire != delimited) throw malformed_field(field.start);
  if (field.size() > limit) {
    throw limit_exceeded("a name or a shape has more than {}", counted(limit, "byte"))
        .at_offset(field.start);
  }
  return std::string(cursor.take(field.size()));
}

void NumberDecoder::next(MutableBytes out) {
  if (read(out) < out.size()) throw data_loss("it holds fewer values than its shape says");
}

std::size_t NumberDecoder::read(MutableBytes out) {
  constexpr std::size_t step_bytes = 256 << 10;
  std::size_t filled = 0;
  while (filled < out.size() && (message_.position() < run_end_ || start_run())) {
    std::size_t size = width_;
    if (field_.wire == varint) {
      const std::uint64_t value = message_.varint();
      std::memcpy(&out[filled], &value, size);
    } else {
      size = std::min({out.size() - filled, run_end_ - message_.position(), step_bytes});
      std::memcpy(&out[filled], message_.take(size).data(), size);
    }
    filled += size;
  }
  return filled;
}

bool NumberDecoder::start_run() {
  while (message_.remaining() > 0) {
    const std::uint64_t start = message_.position();
    const std::uint64_t tag = message_.varint();
    const std::uint64_t wire = tag & 7;
    const bool is_wanted = tag >> 3 == field_.number;
    if (is_wanted && wire != delimited && wire != field_.wire) throw malformed_field(start);
    if (wire == varint && is_wanted) {
      run_end_ = message_.position() + 1;
      return true;
    }
    const std::uint64_t value = wire == varint || wire == delimited ? message_.varint() : 0;
    const std::uint64_t size = wire == delimited ? value
                               : wire == fixed64 ? 8
                               : wire == varint  ? 0
                                                 : 4;
    if (size > message_.remaining()) throw malformed_field(start);
    run_end_ = message_.position() + size;
    if (is_wanted && size > 0) return true;
    message_.skip(size);
  }
  return false;
}

}  // namespace tensorgraft::protobuf
