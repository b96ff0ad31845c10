#include "codec/npy.h"

#include <algorithm>
#include <array>

#include "base/box.h"
#include "base/bytes.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace tensorgraft::numpy {
namespace {

using Code = std::pair<std::string_view, DType>;

constexpr auto codes = std::to_array<Code>({
    {"b1", DType::boolean},
    {"i1", DType::int8},
    {"i2", DType::int16},
    {"i4", DType::int32},
    {"i8", DType::int64},
    {"u1", DType::uint8},
    {"u2", DType::uint16},
    {"u4", DType::uint32},
    {"u8", DType::uint64},
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
    {"c8", DType::complex64},
    {"c16", DType::complex128},
});

constexpr std::size_t alignment = 64;

Error malformed() { return data_loss("the .npy header is truncated or damaged"); }

/// What follows a key of the header, which is a Python dict literal.
std::string_view value_of(std::string_view text, std::string_view key) {
  for (const char quote : {'\'', '"'}) {
    const std::size_t at = text.rfind(formatted("{}{}{}", quote, key, quote));
    if (at == std::string_view::npos) continue;
    const std::string_view rest = trimmed(text.substr(at + key.size() + 2));
    if (rest.size() > 1 && rest[0] == ':') return trimmed(rest.substr(1));
  }
  throw malformed();
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(') || !contains(text, ")")) throw malformed();
  Shape shape;
  for (std::string_view item : split(text.substr(1, text.find(')') - 1), ',')) {
    item = trimmed(item);
    if (item.empty()) continue;
    // Python 2 wrote (2L, 3L).
    const auto size = parse_unsigned(item.ends_with('L') ? item.substr(0, item.size() - 1) : item);
    if (!size) throw malformed();
    shape.push_back(static_cast<std::int64_t>(*size));
  }
  return shape;
}

}  // namespace

std::optional<Descr> parse_descr(std::string_view descr) {
  const bool big_endian = descr.starts_with('>');
  if (!descr.empty() && contains("<>|=", descr.substr(0, 1))) descr.remove_prefix(1);
  const auto found = std::ranges::find(codes, descr, &Code::first);
  if (found == codes.end()) return std::nullopt;
  return Descr{found->second, big_endian};
}

std::optional<std::string_view> type_code_of(DType dtype) {
  const auto found = std::ranges::find(codes, dtype, &Code::second);
  return found == codes.end() ? std::nullopt : std::optional(found->first);
}

std::uint64_t header_size(std::string_view head) {
  if (head.size() < 12 || !head.starts_with(npy_magic)) throw malformed();
  const int version = static_cast<unsigned char>(head[6]);
  if (version < 1 || version > 3) throw unimplemented(".npy version {} is not known", version);
  const std::uint64_t size = version == 1 ? 10 + load<std::uint16_t>(&head[8])
                                          : 12 + std::uint64_t{load<std::uint32_t>(&head[8])};
  if (size > limits::npy_header_bytes) throw malformed();
  return size;
}

Header parse_header(std::string_view bytes) {
  if (bytes.size() != header_size(bytes)) throw malformed();
  const std::string_view descr = value_of(bytes, "descr");
  const std::string_view order = value_of(bytes, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) throw malformed();
  return {std::string(descr[0] == '[' ? "records" : descr.substr(1, descr.find(descr[0], 1) - 1)),
          order.starts_with("True"), parse_shape(value_of(bytes, "shape"))};
}

std::string npy_header(DType dtype, const Shape& shape) {
  const char order = info(dtype).cell_bytes == 1 ? '|' : '<';
  return npy_header(formatted("{}{}", order, type_code_of(dtype).value_or("")), shape);
}

std::string npy_header(std::string_view descr, const Shape& shape) {
  const std::string sizes = to_string(shape);
  std::string text =
      formatted("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", descr,
                sizes.substr(1, sizes.size() - 2), shape.size() == 1 ? "," : "");
  constexpr std::size_t preamble = 10;
  text.append(alignment - 1 - ((preamble + text.size()) % alignment), ' ') += '\n';
  return std::string(npy_magic) + std::string{'\1', '\0'} +
         encoded(static_cast<std::uint16_t>(text.size())) + text;
}

Shape fortran_strides(DType dtype, const Shape& shape) {
  check_shape(dtype, shape);
  const Shape strides = dense_strides({shape.rbegin(), shape.rend()}, 1);
  return {strides.rbegin(), strides.rend()};
}

}  // namespace tensorgraft::numpy
