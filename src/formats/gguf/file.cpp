#include "formats/gguf/file.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "io/framed_source.h"
#include "tensor/kinds.h"

namespace tensorgraft::gguf {
namespace {

using Numbered = std::pair<std::uint32_t, DType>;

constexpr auto dtypes = std::to_array<Numbered>({
    {0, DType::float32}, {1, DType::float16},  {2, DType::q4_0},    {3, DType::q4_1},
    {6, DType::q5_0},    {7, DType::q5_1},     {8, DType::q8_0},    {10, DType::q2_k},
    {11, DType::q3_k},   {12, DType::q4_k},    {13, DType::q5_k},   {14, DType::q6_k},
    {15, DType::q8_k},   {16, DType::iq2_xxs}, {17, DType::iq2_xs}, {18, DType::iq3_xxs},
    {19, DType::iq1_s},  {20, DType::iq4_nl},  {21, DType::iq3_s},  {22, DType::iq2_s},
    {23, DType::iq4_xs}, {24, DType::int8},    {25, DType::int16},  {26, DType::int32},
    {27, DType::int64},  {28, DType::float64}, {29, DType::iq1_m},  {30, DType::bfloat16},
    {34, DType::tq1_0},  {35, DType::tq2_0},   {39, DType::mxfp4},  {40, DType::nvfp4},
    {41, DType::q1_0},   {42, DType::q2_0},    {9, DType::q8_1},
});

// NOLINTNEXTLINE(performance-enum-size): the width is the file's.
enum class ValueType : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64
};

std::string_view take_string(Cursor& cursor) { return cursor.take(cursor.fixed<std::uint64_t>()); }

template <typename T>
std::string take_number(Cursor& cursor) {
  return formatted("{}", cursor.fixed<T>());
}

/// A value as text. Arrays, which hold whole vocabularies, are passed over.
std::optional<std::string> take_value(Cursor& cursor, ValueType type, int depth) {
  switch (type) {
    case ValueType::u8: return take_number<std::uint8_t>(cursor);
    case ValueType::i8: return take_number<std::int8_t>(cursor);
    case ValueType::u16: return take_number<std::uint16_t>(cursor);
    case ValueType::i16: return take_number<std::int16_t>(cursor);
    case ValueType::u32: return take_number<std::uint32_t>(cursor);
    case ValueType::i32: return take_number<std::int32_t>(cursor);
    case ValueType::u64: return take_number<std::uint64_t>(cursor);
    case ValueType::i64: return take_number<std::int64_t>(cursor);
    case ValueType::f32: return take_number<float>(cursor);
    case ValueType::f64: return take_number<double>(cursor);
    case ValueType::boolean: return cursor.fixed<std::uint8_t>() != 0 ? "true" : "false";
    case ValueType::string: return std::string(take_string(cursor));
    case ValueType::array: {
      if (depth == limits::nesting) throw limit_exceeded("the metadata is nested too deeply");
      const auto element = cursor.fixed<ValueType>();
      for (auto left = cursor.fixed<std::uint64_t>(); left > 0; --left)
        take_value(cursor, element, depth + 1);
      return std::nullopt;
    }
  }
  throw data_loss("the metadata is damaged: {} is no type", static_cast<std::uint32_t>(type))
      .at_offset(cursor.position());
}

TensorInfo take_tensor(Cursor& cursor) {
  TensorInfo listed{std::string(take_string(cursor)), {}, 0, 0};
  const auto rank = cursor.fixed<std::uint32_t>();
  if (rank > limits::rank) throw data_loss("its rank is given as {}", rank).in_tensor(listed.name);
  listed.shape.resize(rank);
  // GGUF lists the innermost axis first.
  for (std::size_t axis = rank; axis-- > 0;) listed.shape[axis] = cursor.fixed<std::int64_t>();
  listed.type = cursor.fixed<std::uint32_t>();
  listed.offset = cursor.fixed<std::uint64_t>();
  return listed;
}

}  // namespace

GgufFile::GgufFile(SourcePtr file) : file_(std::move(file)) {
  Cursor cursor({file_, 0, file_->size()});
  if (cursor.take(magic.size()) != magic) throw data_loss("this is no GGUF file");
  const auto version = cursor.fixed<std::uint32_t>();
  if ((version & 0xffff) == 0) throw unimplemented("big-endian GGUF files cannot be read");
  if (version != 2 && version != 3) throw unimplemented("GGUF version {} is not known", version);
  auto tensors = cursor.fixed<std::uint64_t>();
  const std::uint64_t alignment = take_metadata(cursor, cursor.fixed<std::uint64_t>());
  for (; tensors > 0; --tensors) {
    listing.push_back(take_tensor(cursor));
    require_room_in_memory(*file_, cursor.position());
  }
  data_start_ = (cursor.position() + alignment - 1) / alignment * alignment;
  for (const TensorInfo& listed : listing) starts_.push_back(start_of(listed));
  std::ranges::sort(starts_);
}

void GgufFile::add_entries(std::vector<Entry>& entries, Damage& damage) const {
  for (const TensorInfo& listed : listing) {
    const Tensor tensor = within_tensor(listed.name, [&] { return tensor_of(listed, damage); });
    entries.push_back({.name = listed.name, .tensor = tensor, .origin = listed.name});
  }
}

std::uint64_t GgufFile::take_metadata(Cursor& cursor, std::uint64_t count) {
  std::uint64_t alignment = 32;
  for (; count > 0; --count) {
    require_room_in_memory(*file_, cursor.position());
    const std::string key(take_string(cursor));
    const std::optional<std::string> value = take_value(cursor, cursor.fixed<ValueType>(), 0);
    if (!value || !is_utf8(key) || !is_utf8(*value)) {
      unread_keys.push_back(key);
    } else if (key == "general.alignment") {
      alignment = parse_unsigned(*value).value_or(0);
    } else if (key == "split.no") {
      split_number = parse_unsigned(*value);
    } else if (key == "split.count") {
      split_count = parse_unsigned(*value).value_or(1);
    } else if (key == "split.tensors.count") {
      split_tensors = parse_unsigned(*value);
    } else if (!key.starts_with("split.")) {
      metadata.emplace(key, *value);
    }
  }
  // The format keeps it in 16 bits.
  if (split_count > UINT16_MAX) throw data_loss("split.count is damaged");
  if (alignment == 0 || alignment >> 32 != 0) throw data_loss("general.alignment is damaged");
  return alignment;
}

std::uint64_t GgufFile::start_of(const TensorInfo& listed) const {
  return data_start_ + std::min(listed.offset, limits::tensor_bytes);
}

/// No size is stored, so a tensor of a type that is not known reaches to the next one.
Tensor GgufFile::tensor_of(const TensorInfo& listed, Damage& damage) const {
  const auto known = std::ranges::find(dtypes, listed.type, &Numbered::first);
  DType dtype = known != dtypes.end() ? known->second : DType::unknown;
  const std::uint64_t start = start_of(listed);
  const auto next = std::ranges::upper_bound(starts_, start);
  const std::uint64_t room =
      (next != starts_.end() ? *next : std::max(file_->size(), start + 1)) - start;
  std::uint64_t size = Tensor::spec(dtype, listed.shape).bytes();
  // Forks of llama.cpp gave this number to other blocks first.
  if (dtype == DType::q2_0 && size > room && next != starts_.end()) dtype = DType::unknown;
  if (dtype == DType::unknown && size > 0) size = room;
  if (size > 0) damage.require({file_, start, size}, listed.name);
  auto extent = std::make_shared<const Extent>(Extent{{file_, start, size}, listed.name});
  return dtype == DType::unknown ? raw_bytes(listed.shape, std::move(extent))
                                 : stored(dtype, listed.shape, std::move(extent));
}

}  // namespace tensorgraft::gguf
