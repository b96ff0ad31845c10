#include "codec/pickle_bytes.h"

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "base/text.h"
#include "io/cursor.h"
#include "io/framed_source.h"

namespace tensorgraft::pickle {
namespace {

/// As in \U0001f600.
constexpr std::size_t longest_character = 10;
constexpr std::uint64_t string_step_bytes = 64 << 10;

Error bad_character() { return data_loss("the pickle is damaged: a string has a bad character"); }

Error wrong_length() {
  return data_loss("the pickle is damaged: an array's bytes do not fit its shape");
}

char32_t take_hex(std::string_view& text, std::size_t most) {
  std::uint32_t value = 0;
  const auto parsed =
      std::from_chars(text.data(), text.data() + std::min(most, text.size()), value, 16);
  if (parsed.ec != std::errc()) throw bad_character();
  text.remove_prefix(parsed.ptr - text.data());
  return value & 0x1fffff;
}

/// Takes the first character of a text that is not empty.
char32_t take_character(std::string_view& text, Encoding encoding) {
  if (encoding == Encoding::utf8) {
    const Utf8Character first = first_character(text);
    if (first.length == 0) throw bad_character();
    text.remove_prefix(first.length);
    return first.code_point;
  }
  const bool is_escape = text[0] == '\\' && text.size() > 1 &&
                         (encoding == Encoding::repr ||
                          (encoding == Encoding::raw_unicode && (text[1] | 0x20) == 'u'));
  const char letter = text[is_escape ? 1 : 0];
  text.remove_prefix(is_escape ? 2 : 1);
  if (is_escape && encoding == Encoding::raw_unicode) return take_hex(text, letter == 'u' ? 4 : 8);
  if (is_escape && letter == 'x') return take_hex(text, 2);
  const std::size_t control = is_escape ? std::string_view("nrt").find(letter) : 3;
  return static_cast<unsigned char>(control < 3 ? "\n\r\t"[control] : letter);
}

/// Takes a byte for each character while more than `margin` of the text is left, and tells how
/// many.
std::size_t take_bytes(std::string_view& text, Encoding encoding, std::size_t margin,
                       MutableBytes out) {
  std::size_t count = 0;
  if (encoding == Encoding::utf8) {
    // About half of an array's bytes take two in UTF-8, at random, so a branch would be
    // mispredicted.
    std::size_t at = 0;
    unsigned is_bad = 0;
    for (; count < out.size() && at + std::max<std::size_t>(margin, 1) < text.size(); ++count) {
      const unsigned first = static_cast<unsigned char>(text[at]);
      const unsigned second = static_cast<unsigned char>(text[at + 1]);
      const unsigned is_pair = first >> 7;
      const unsigned mask = 0 - is_pair;
      out[count] =
          static_cast<std::byte>((first & ~mask) | ((first << 6 | (second & 0x3f)) & mask));
      is_bad |= (((first & 0xfe) ^ 0xc2) | ((second & 0xc0) ^ 0x80)) & mask;
      at += 1 + is_pair;
    }
    if (is_bad != 0) throw bad_character();
    text.remove_prefix(at);
  }
  for (; count < out.size() && text.size() > margin; ++count) {
    const char32_t character = take_character(text, encoding);
    if (character > 0xff) throw bad_character();
    out[count] = static_cast<std::byte>(character);
  }
  return count;
}

class StringDecoder final : public Decoder {
 public:
  StringDecoder(SourceRange text, Encoding encoding)
      : input_(std::move(text)), encoding_(encoding) {}

  /// Skips `skip` bytes, after which just `size` must be left.
  void expect(std::uint64_t skip, std::uint64_t size) {
    std::string skipped(skip, '\0');
    left_ = skip + size;
    next(mutable_bytes_of(skipped));
  }

  void next(MutableBytes out) override {
    left_ -= out.size();
    if (read(out) < out.size() || (left_ == 0 && (!rest_.empty() || input_.remaining() > 0)))
      throw wrong_length();
  }

  /// Fills `out`, or less of it if the text ends, and tells how much.
  std::size_t read(MutableBytes out) {
    std::size_t done = 0;
    while (true) {
      const bool is_last = input_.remaining() == 0;
      done += take_bytes(rest_, encoding_, is_last ? 0 : longest_character, out.subspan(done));
      if (done == out.size() || is_last) return done;
      buffer_.erase(0, buffer_.size() - rest_.size());
      rest_ = buffer_ += input_.take(std::min(string_step_bytes, input_.remaining()));
    }
  }

 private:
  Cursor input_;
  Encoding encoding_;
  std::string buffer_;
  /// The end of `buffer_`.
  std::string_view rest_;
  std::uint64_t left_ = 0;
};

/// The string inside the calls by which the older protocols make bytes. Empty if it is no bytes.
std::optional<Value> string_of_bytes(Value value) {
  bool may_be_text = false;
  if (value.is(Type::object) && (value.name() == "bytearray" || value.name() == "bytes")) {
    if (value[arguments].items().empty()) return Value();
    value = value[arguments][0];
    may_be_text = true;
  }
  if (value.is(Type::object) && value[callable].is_global("_codecs", "encode")) {
    value = value[arguments][0];
    may_be_text = true;
  }
  const Type type = value.is(Type::unread) ? Unread::of(value).type : value.type();
  const bool is_bytes = type == Type::bytes || type == Type::bytearray || type == Type::old_string;
  return is_bytes || (may_be_text && type == Type::text) ? std::optional(value) : std::nullopt;
}

}  // namespace

std::string decoded_string(std::string_view text, Encoding encoding) {
  if (encoding == Encoding::plain || encoding == Encoding::utf8) return std::string(text);
  std::string result;
  while (!text.empty()) {
    const char32_t character = take_character(text, encoding);
    if (encoding == Encoding::repr) {
      result += static_cast<char>(character);
    } else {
      append_utf8(result, character);
    }
  }
  return result;
}

std::optional<std::string> bytes_in(Value value) {
  const std::optional<Value> string = string_of_bytes(value);
  if (!string || string->is(Type::unread)) return std::nullopt;
  if (string->is(Type::none)) return "";
  if (!string->is(Type::text)) return std::string(string->text());
  std::string bytes;
  for (std::string_view text = string->text(); !text.empty();) {
    const Utf8Character first = first_character(text);
    if (first.length == 0 || first.code_point > 0xff) return std::nullopt;
    bytes += static_cast<char>(first.code_point);
    text.remove_prefix(first.length);
  }
  return bytes;
}

Payload::Payload(Value value, const SourcePtr& file) {
  if (const std::optional<Value> string = string_of_bytes(value);
      string && string->is(Type::unread)) {
    const Unread unread = Unread::of(*string);
    range_ = {file, unread.offset, unread.size};
    encoding_ = unread.encoding;
    return;
  }
  std::optional<std::string> bytes = bytes_in(value);
  if (!bytes) throw data_loss("the pickle is damaged: an array has no bytes");
  range_.size = bytes->size();
  range_.source = copied_source(file, std::move(*bytes));
}

std::string Payload::head(std::uint64_t size) const {
  std::string bytes(std::min(size, range_.size), '\0');
  bytes.resize(StringDecoder(range_, encoding_).read(mutable_bytes_of(bytes)));
  return bytes;
}

Extent Payload::extent(std::uint64_t skip, std::uint64_t size) const {
  if (!fits(skip, size, range_.size)) throw wrong_length();
  if (encoding_ == Encoding::plain) {
    if (skip + size != range_.size) throw wrong_length();
    return {{range_.source, range_.offset + skip, size}, {}};
  }
  if (range_.size / longest_character > skip + size) throw wrong_length();
  return {.range = {range_.source, range_.offset, size},
          .tensor = {},
          .decoder = [text = range_, encoding = encoding_, skip, size] {
            auto decoder = std::make_unique<StringDecoder>(text, encoding);
            decoder->expect(skip, size);
            return decoder;
          }};
}

}  // namespace tensorgraft::pickle
