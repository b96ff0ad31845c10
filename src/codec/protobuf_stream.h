#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/extent.h"
#include "io/cursor.h"

// Protobuf messages that hold the values of tensors, and so are too large for a parser that wants
// them in memory. Damage is thrown as data_loss.

namespace tensorgraft::protobuf {

enum WireType : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

/// Where one field lies in its source.
struct Field {
  std::uint64_t number;
  WireType wire;
  /// Of its tag, of the length that may follow that, and of its payload.
  std::uint64_t start;
  std::uint64_t length_start;
  std::uint64_t payload;
  std::uint64_t end;
  /// The value of a varint.
  std::uint64_t integer = 0;

  std::uint64_t size() const { return end - payload; }
};

/// Reads a field's tag and its length or its varint. The field must lie before `end`.
Field read_field(Cursor& cursor, std::uint64_t end);

/// Visits the fields from the cursor up to `end`. `visit` may read any start of a payload.
void for_each_field(Cursor& cursor, std::uint64_t end,
                    const std::function<void(const Field&)>& visit);
/// The same for the message that is the payload of `field`.
void for_each_field(Cursor& cursor, const Field& field,
                    const std::function<void(const Field&)>& visit);

/// The payload of a string, or of a small message. Throws limit_exceeded past `limit` bytes.
std::string read_payload(Cursor& cursor, const Field& field, std::uint64_t limit);

/// A repeated field of numbers.
struct NumberField {
  std::uint64_t number;
  WireType wire;
};

/// Decodes such a field, packed or not. Of each varint it keeps the low `width` bytes.
class NumberDecoder final : public Decoder {
 public:
  NumberDecoder(Cursor message, NumberField field, std::size_t width)
      : message_(std::move(message)), field_(field), width_(width) {}

  void next(MutableBytes out) override;
  /// Fills `out`, or less of it once the values end, and tells how much.
  std::size_t read(MutableBytes out);

 private:
  /// A run is a packed field, or one value that is not packed. False when there is no other.
  bool start_run();

  Cursor message_;
  NumberField field_;
  std::size_t width_;
  std::uint64_t run_end_ = 0;
};

}  // namespace tensorgraft::protobuf
