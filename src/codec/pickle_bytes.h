#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "codec/pickle.h"
#include "engine/extent.h"

// The ways in which a pickle encodes strings and bytes, and reading those that stay in the file.

namespace tensorgraft::pickle {

enum class Encoding : std::uint8_t {
  plain,
  utf8,         ///< Text. Protocols 1 and 2 write bytes so, with a character for each.
  repr,         ///< Protocol 0's str, without its quotes.
  raw_unicode,  ///< Protocol 0's text: Latin-1 with \u escapes.
};

/// What the text() of a Type::unread holds: where the string lies in the file.
struct [[gnu::packed]] Unread {
  static Unread of(Value value) { return load<Unread>(value.text().data()); }

  std::uint64_t offset;
  std::uint64_t size;
  Encoding encoding;
  /// The type that it would have if it had been read.
  Type type;
};

/// The text() of a string whose bytes in the file are `text`.
std::string decoded_string(std::string_view text, Encoding encoding);

/// The content of bytes or a bytearray, however its protocol encodes it. Empty for one that is
/// unread.
std::optional<std::string> bytes_in(Value value);

/// Bytes that a pickle holds, read or not.
class Payload {
 public:
  /// `file` is the one that the pickle was parsed from. Throws data_loss if the value is no bytes.
  Payload(Value value, const SourcePtr& file);

  /// At most `size` bytes from the start.
  std::string head(std::uint64_t size) const;
  /// All but the first `skip` bytes. Throws data_loss unless those are `size` bytes; where the
  /// encoding hides their number, it is the decoder that throws.
  Extent extent(std::uint64_t skip, std::uint64_t size) const;

 private:
  SourceRange range_;
  Encoding encoding_ = Encoding::plain;
};

}  // namespace tensorgraft::pickle
