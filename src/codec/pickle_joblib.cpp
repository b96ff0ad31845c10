#include "codec/pickle_joblib.h"

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace tensorgraft::pickle {
namespace {

/// The bytes of one element of a NumPy dtype, or 0 if it holds objects.
std::uint64_t element_bytes(Value dtype) {
  constexpr std::int64_t holds_objects = 1;
  constexpr std::size_t item_size_field = 5;
  constexpr std::size_t flags_field = 7;
  const Value fields = dtype[state];
  if ((fields[flags_field].integer() & holds_objects) != 0) return 0;
  if (fields[item_size_field].integer() >= 0) return fields[item_size_field].integer();
  const Value code = dtype[arguments][0];
  const std::optional<std::uint64_t> size = code.is_string() && !code.text().empty()
                                                ? parse_unsigned(code.text().substr(1))
                                                : std::nullopt;
  if (!size) throw unimplemented("joblib has stored an array whose dtype is not known");
  return *size;
}

}  // namespace

std::optional<std::uint64_t> joblib_array_bytes(Value wrapper) {
  std::uint64_t size = element_bytes(wrapper.at("dtype"));
  if (size == 0) return std::nullopt;
  const std::span<const Value> shape = wrapper.at("shape").items();
  for (const Value length : shape) {
    if (shape.size() > limits::rank || length.integer() < 0 ||
        __builtin_mul_overflow(size, length.integer(), &size))
      throw data_loss("the pickle is damaged: an array has an impossible shape");
  }
  return size;
}

bool has_joblib_padding(Value wrapper) {
  return !wrapper.find("numpy_array_alignment_bytes").value_or(Value()).is(Type::none);
}

}  // namespace tensorgraft::pickle
