#include "formats/hdf5/datatype.h"

#include <array>

#include "base/box.h"
#include "base/errors.h"

namespace tensorgraft::hdf5 {
namespace {

enum TypeClass : std::uint8_t {
  integer = 0,
  floating = 1,
  fixed_string = 3,
  bit_field = 4,
  opaque = 5,
  compound = 6,
  enumeration = 8,
  variable_length = 9,
  complex = 11,
};

struct TypeHeader {
  explicit TypeHeader(Fields& message)
      : first(message.number(1)), bits(message.number(3)), size(message.number(4)) {}

  std::uint64_t kind() const { return first & 15; }
  std::uint64_t version() const { return first >> 4; }
  std::uint64_t members() const { return bits & 0xffff; }

  std::uint64_t first;
  std::uint64_t bits;
  std::uint64_t size;
};

/// Reads the properties of an integer or a float. Any other class has no dtype here.
Datatype read_number(const TypeHeader& header, Fields& message) {
  struct Known {
    std::uint64_t size;
    std::uint64_t exponent_bits;
    bool is_signed;
    DType dtype;
  };
  constexpr auto known = std::to_array<Known>({
      {1, 0, true, DType::int8},
      {2, 0, true, DType::int16},
      {4, 0, true, DType::int32},
      {8, 0, true, DType::int64},
      {1, 0, false, DType::uint8},
      {2, 0, false, DType::uint16},
      {4, 0, false, DType::uint32},
      {8, 0, false, DType::uint64},
      {2, 5, true, DType::float16},
      {2, 8, true, DType::bfloat16},
      {4, 8, true, DType::float32},
      {8, 11, true, DType::float64},
  });
  Datatype type{.size = header.size, .big_endian = (header.bits & 1) != 0};
  const bool is_float = header.kind() == floating;
  if (!is_float && header.kind() != integer && header.kind() != bit_field) return type;
  const bool uses_all_bits = message.skip(2).number(2) == 8 * header.size;
  const std::uint64_t exponent_bits = is_float ? message.part(8).skip(1).number(1) : 0;
  const bool is_signed = is_float || (header.bits & 8) != 0;
  for (const Known& one : known) {
    if (uses_all_bits && one.size == header.size && one.exponent_bits == exponent_bits &&
        one.is_signed == is_signed && is_float == (exponent_bits > 0))
      type.dtype = one.dtype;
  }
  return type;
}

Datatype read_number(Fields& message) { return read_number(TypeHeader(message), message); }

std::string read_member_name(const TypeHeader& header, Fields& message) {
  std::string name = message.text();
  message.skip(header.version() < 3 ? 7 - (name.size() % 8) : 0);
  return name;
}

Datatype complex_of(const Datatype& part, std::uint64_t size) {
  Datatype type{.size = size, .big_endian = part.big_endian};
  if (part.dtype == DType::float32 && size == 8) type.dtype = DType::complex64;
  if (part.dtype == DType::float64 && size == 16) type.dtype = DType::complex128;
  return type;
}

/// h5py stores a complex number as a record of `r` and `i`.
Datatype read_record(const TypeHeader& header, Fields& message) {
  Datatype part{0};
  for (const std::string_view name : {"r", "i"}) {
    if (header.members() != 2 || read_member_name(header, message) != name ||
        message.number(header.version() < 3 ? 4 : width_for(header.size)) != part.size)
      return {header.size};
    const Datatype own = read_number(message.skip(header.version() == 1 ? 28 : 0));
    if (!own.dtype || (part.dtype && part.dtype != own.dtype)) return {header.size};
    part = own;
  }
  return complex_of(part, header.size);
}

/// h5py stores a bool as an enumeration of `FALSE` and `TRUE`.
Datatype read_enumeration(const TypeHeader& header, Fields& message) {
  Datatype type = read_number(message);
  if (type.dtype && type.size == 1 && header.members() == 2 &&
      read_member_name(header, message) == "FALSE" && read_member_name(header, message) == "TRUE")
    type.dtype = DType::boolean;
  return type;
}

}  // namespace

Datatype read_datatype(Fields message) {
  const TypeHeader header(message);
  if (header.size == 0 || header.version() == 0 || header.kind() > complex)
    throw data_loss("an HDF5 datatype is damaged").at_offset(message.position());
  switch (header.kind()) {
    case fixed_string: return {.size = header.size, .text = Datatype::Text::fixed};
    case variable_length:
      return {.size = header.size,
              .text = (header.bits & 15) == 1 ? Datatype::Text::variable : Datatype::Text::none};
    case opaque: return {.size = header.size, .is_opaque = true};
    case compound: return read_record(header, message);
    case enumeration: return read_enumeration(header, message);
    case complex: return complex_of(read_number(message), header.size);
    default: return read_number(header, message);
  }
}

std::optional<Dataspace> read_dataspace(Fields message) {
  constexpr std::uint64_t null_space = 2;
  const std::uint64_t version = message.number(1);
  const std::uint64_t rank = message.number(1);
  const bool has_limits = (message.number(1) & 1) != 0;
  if (message.number(version == 1 ? 5 : 1) == null_space && version > 1) return std::nullopt;
  Dataspace space{Shape(rank), {}};
  for (std::int64_t& size : space.shape) size = static_cast<std::int64_t>(message.length());
  check_shape(DType::uint8, space.shape);
  space.limits = space.shape;
  for (std::size_t axis = 0; has_limits && axis < rank; ++axis)
    space.limits[axis] = static_cast<std::int64_t>(message.length());
  return space;
}

}  // namespace tensorgraft::hdf5
