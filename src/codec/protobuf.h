#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string_view>
#include <vector>

namespace tensorgraft::protobuf {

using Writer = protozero::pbf_writer;

/// Walks the fields of one message. It wraps protozero, checks the wire type of each field, and
/// reports damage as data_loss.
///
///     for (Reader field(bytes); field.next();) if (field.is(2)) size = field.integer();
class Reader {
 public:
  explicit Reader(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Moves to the next field, whether or not this one was looked at.
  bool next();
  bool is(std::uint32_t number) const { return number_ == number; }

  /// A varint, or a fixed-width value.
  std::int64_t integer() const;
  /// A string or a nested message.
  std::string_view bytes() const;
  /// Appends the values of a repeated varint field, packed or not.
  void append_integers(std::vector<std::int64_t>& values) const;
  /// The field as it is stored, number included, for passing on what we do not understand.
  std::string_view raw() const { return raw_; }

 private:
  bool is_bytes() const;

  protozero::pbf_reader reader_;
  /// A copy of the tag, which protozero's debug build clears once the value is read.
  std::uint32_t number_ = 0;
  std::string_view raw_;
  std::string_view bytes_;
  std::uint64_t integer_ = 0;
};

/// The last value of a field, or protobuf's default if the field is absent.
std::int64_t integer_field(std::string_view message, std::uint32_t number);
std::string_view bytes_field(std::string_view message, std::uint32_t number);
std::vector<std::string_view> repeated_field(std::string_view message, std::uint32_t number);

}  // namespace tensorgraft::protobuf
