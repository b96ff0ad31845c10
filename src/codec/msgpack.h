#pragma once

#include <cstdint>
#include <string>

#include "io/cursor.h"

// MessagePack, one header at a time, so that a reader can pass over a value without reading it.

namespace tensorgraft::msgpack {

enum class Type : std::uint8_t {
  nil,
  boolean,
  integer,
  real,
  string,
  binary,
  extension,
  array,
  map,
};

struct Header {
  Type type;
  /// What follows: the bytes of a string, binary or extension, the items of an array, or the pairs
  /// of a map. It is not checked against the input.
  std::uint64_t size = 0;
  /// The value of a boolean or an integer, or the code of an extension.
  std::int64_t integer = 0;
  /// An integer that is too large for the member above counts as a real.
  double real = 0;
};

/// Throws data_loss.
Header read_header(Cursor& cursor);

std::string encoded_integer(std::int64_t value);

}  // namespace tensorgraft::msgpack
