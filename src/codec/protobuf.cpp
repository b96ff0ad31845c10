#include "codec/protobuf.h"

#include "base/errors.h"

namespace tensorgraft::protobuf {
namespace {

Error malformed_message() { return data_loss("a protobuf message is truncated or damaged"); }

}  // namespace

bool Reader::next() {
  const char* start = reader_.data().data();
  try {
    if (!reader_.next()) return false;
    number_ = reader_.tag();
    if (is_bytes()) {
      const protozero::data_view view = reader_.get_view();
      bytes_ = {view.data(), view.size()};
    } else if (reader_.wire_type() == protozero::pbf_wire_type::varint) {
      integer_ = reader_.get_uint64();
    } else if (reader_.wire_type() == protozero::pbf_wire_type::fixed32) {
      integer_ = reader_.get_fixed32();
    } else {
      integer_ = reader_.get_fixed64();
    }
  } catch (const protozero::exception&) {
    throw malformed_message();
  }
  raw_ = {start, reader_.data().data()};
  return true;
}

bool Reader::is_bytes() const {
  return reader_.wire_type() == protozero::pbf_wire_type::length_delimited;
}

std::int64_t Reader::integer() const {
  if (is_bytes()) throw malformed_message();
  return static_cast<std::int64_t>(integer_);
}

std::string_view Reader::bytes() const {
  if (!is_bytes()) throw malformed_message();
  return bytes_;
}

void Reader::append_integers(std::vector<std::int64_t>& values) const {
  if (!is_bytes()) {
    values.push_back(integer());
    return;
  }
  try {
    const char* end = bytes_.data() + bytes_.size();
    for (const char* at = bytes_.data(); at != end;) {
      values.push_back(static_cast<std::int64_t>(protozero::decode_varint(&at, end)));
    }
  } catch (const protozero::exception&) {
    throw malformed_message();
  }
}

std::int64_t integer_field(std::string_view message, std::uint32_t number) {
  std::int64_t value = 0;
  for (Reader field(message); field.next();) {
    if (field.is(number)) value = field.integer();
  }
  return value;
}

std::string_view bytes_field(std::string_view message, std::uint32_t number) {
  std::string_view value;
  for (Reader field(message); field.next();) {
    if (field.is(number)) value = field.bytes();
  }
  return value;
}

std::vector<std::string_view> repeated_field(std::string_view message, std::uint32_t number) {
  std::vector<std::string_view> values;
  for (Reader field(message); field.next();) {
    if (field.is(number)) values.push_back(field.bytes());
  }
  return values;
}

}  // namespace tensorgraft::protobuf
