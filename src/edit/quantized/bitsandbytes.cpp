#include <algorithm>

#include "base/box.h"
#include "base/bytes.h"
#include "base/errors.h"
#include "base/text.h"
#include "edit/quantized/codes.h"
#include "edit/quantized/families.h"
#include "edit/quantized/validation.h"
#include "tensor/kinds.h"

namespace tensorgraft::quantized_weights {
namespace {

/// The JSON that a 4-bit weight keeps in a tensor of bytes.
struct QuantState {
  explicit QuantState(const Tensor& stored) {
    constexpr std::int64_t most_bytes = 1 << 16;
    const std::vector<double> bytes =
        read_numbers(stored, std::min(stored.elements(), most_bytes), "its quant_state");
    require_dtype(stored, DType::uint8, "its quant_state");
    std::string text;
    for (const double byte : bytes) text += static_cast<char>(static_cast<std::uint8_t>(byte));
    try {
      const Json state = Json::parse(text);
      shape = state.at("shape").integers();
      check_shape(DType::float32, shape);
      block = state.at("blocksize").integer();
      if (const Json* nested = state.find("nested_blocksize")) {
        nested_block = nested->integer();
        nested_offset = state.at("nested_offset").real();
      }
      if (block < 1 || nested_block.value_or(1) < 1) throw data_loss("a blocksize is less than 1");
    } catch (const Error& error) {
      throw data_loss("its quant_state is damaged: {}", error.cause());
    }
  }

  Shape shape;
  std::int64_t block = 0;
  /// Set when the scales are quantized in turn.
  std::optional<std::int64_t> nested_block;
  double nested_offset = 0;
};

template <std::size_t size>
std::array<float, size> read_code_table(const Tensor& stored, std::string_view what) {
  require_floats(stored, what);
  std::array<float, size> table{};
  std::ranges::transform(read_numbers(stored, size, what), table.begin(),
                         [](double value) { return static_cast<float>(value); });
  return table;
}

Expression block_maxima(Weight& weight, const QuantState& state) {
  const Tensor& maxima = weight.at({".absmax"});
  const Shape blocks{divide_up(element_count(state.shape), state.block)};
  require_shape(maxima, blocks, "its absmax");
  if (!state.nested_block) {
    require_floats(maxima, "its absmax");
    return maxima;
  }
  const Tensor& nested = weight.at({".nested_absmax"});
  require_dtype(maxima, DType::uint8, "its absmax");
  require_shape(nested, {divide_up(blocks[0], *state.nested_block)}, "its nested_absmax");
  require_floats(nested, "its nested_absmax");
  const auto table = read_code_table<256>(weight.at({".nested_quant_map"}), "its nested_quant_map");
  return (byte_values(maxima, table) * repeated(nested, {*state.nested_block}, blocks)) +
         state.nested_offset;
}

/// transformers turns a Conv1D into a linear layer before it quantizes it.
Tensor in_float_layout(const Weight& weight, const Tensor& values) {
  return weight.is_conv1d() ? permute(values, {1, 0}) : values;
}

}  // namespace

Tensor from_bitsandbytes_4bit(Weight& weight) {
  weight.require_method({"", "bitsandbytes"});
  const QuantState state(
      weight.at({".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4"}));
  const std::int64_t count = element_count(state.shape);
  // For FSDP's sake the bytes may be labelled with another dtype.
  const Tensor& stored = weight.stored();
  if (holds_strings(stored.dtype()) || is_packed(stored.dtype()) ||
      std::cmp_not_equal(stored.bytes(), divide_up(count, 2))) {
    throw data_loss("it has {}, which does not fit the shape {} in its quant_state",
                    counted(stored.bytes(), "byte"), to_string(state.shape));
  }
  const Tensor codes = nibble_values(
      reshape(stored, {stored.elements()}), count,
      read_code_table<16>(weight.at({".quant_map"}), "its quant_map"), FirstNibble::high);
  const Tensor flat =
      weight.rounded(codes * repeated(block_maxima(weight, state), {state.block}, {count}));
  return in_float_layout(weight, reshape(flat, state.shape));
}

Tensor from_bitsandbytes_8bit(Weight& weight) {
  weight.require_method({"", "bitsandbytes"});
  const Tensor& stored = weight.stored();
  const Tensor& maxima = weight.at({".SCB"});
  require_rank(stored, 2, "the weight");
  require_dtype(stored, DType::int8, "the weight");
  require_shape(maxima, {stored.shape()[0]}, "its SCB");
  require_floats(maxima, "its SCB");
  if (const Tensor* format = weight.find({".weight_format"});
      format != nullptr && format->has_values() &&
      read_numbers(*format, 1, "its weight_format")[0] != 0) {
    throw unimplemented("its weight_format says that it lies in a GPU's tiles, and not in rows");
  }
  return in_float_layout(weight,
                         weight.rounded(stored * reshaped(maxima, {stored.shape()[0], 1}) / 127));
}

}  // namespace tensorgraft::quantized_weights
