// GPTQ and AWQ store a matrix as [inputs, outputs], with a scale and a zero point for each output
// and each group of inputs. They differ in how they pack it.

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "edit/quantized/codes.h"
#include "edit/quantized/families.h"
#include "edit/quantized/scaling.h"
#include "edit/quantized/validation.h"
#include "tensor/kinds.h"

namespace tensorgraft::quantized_weights {
namespace {

/// A layer's tensors, which have the ranks and dtypes that they should.
struct GroupedLayer {
  explicit GroupedLayer(Weight& weight)
      : words(weight.stored()), scales(weight.at({".scales"})), zeros(weight.at({".qzeros"})) {
    require_rank(words, 2, "its qweight");
    require_rank(scales, 2, "its scales");
    require_dtype(words, DType::int32, "its qweight");
    require_dtype(zeros, DType::int32, "its qzeros");
    require_floats(scales, "its scales");
  }

  std::int64_t groups() const { return scales.shape()[0]; }
  std::int64_t outputs() const { return scales.shape()[1]; }

  Tensor words;
  Tensor scales;
  Tensor zeros;
};

/// The block that one scale serves, in a layer whose groups are runs of consecutive inputs.
Shape group_block(const Scheme& scheme, const GroupedLayer& layer, const Shape& shape) {
  std::vector<StatedBlock> stated;
  if (const Json* size = scheme.find({"group_size", "q_group_size"}))
    stated.push_back({size->integer() == -1 ? 0 : size->integer(), 1});
  return block_of(layer.scales.shape(), shape, stated);
}

Tensor in_model_layout(const Weight& weight, const Expression& values) {
  const Tensor rounded = weight.rounded(values);
  return weight.is_conv1d() ? rounded : permute(rounded, {1, 0});
}

/// A config may give some layers other bits than the rest, so the shapes of the layer decide.
int gptq_bits(const Scheme& scheme, const GroupedLayer& layer) {
  const Json* stated = scheme.find({"bits"});
  std::vector<int> fitting;
  for (const int bits : {2, 3, 4, 8}) {
    if (layer.zeros.shape() != Shape{layer.groups(), words_for(layer.outputs(), bits)}) continue;
    if (stated != nullptr && stated->integer() == bits) return bits;
    fitting.push_back(bits);
  }
  if (fitting.empty() || (stated != nullptr && scheme.find({"dynamic"}) == nullptr)) {
    throw data_loss("its qzeros have shape {}, which does not fit scales of shape {} with {} bits",
                    to_string(layer.zeros.shape()), to_string(layer.scales.shape()),
                    stated != nullptr ? stated->literal() : "2, 3, 4 or 8");
  }
  if (fitting.size() > 1) throw needs_config("how many bits each value has");
  return fitting.front();
}

/// Whether the zero points are stored less one, as in version 1 of the format. Without a config,
/// only symmetric weights show it: all their zero points are the middle value.
bool stores_zeros_less_one(const Scheme& scheme, const Tensor& zeros, int bits) {
  if (scheme.config) return scheme.text({"checkpoint_format", "format"}) != "gptq_v2";
  const Tensor first_group = slice_along(zeros, 0, 0, 1);
  const std::vector<double> values =
      read_numbers(first_group, first_group.elements(), "its qzeros");
  const auto [lowest, highest] = std::ranges::minmax(values);
  const double middle = 1 << (bits - 1);
  if (lowest != highest || (lowest != middle && lowest != middle - 1))
    throw needs_config("whether its checkpoint_format is gptq or gptq_v2");
  return lowest != middle;
}

/// The sum wraps around, since that is how a zero point of 0 is stored.
Tensor plus_one(const Tensor& fields, int bits) {
  return map_cells(fields, DType::uint8,
                   [bits](const std::byte* in, std::byte* out, std::size_t count, Worker&) {
                     const int mask = (1 << bits) - 1;
                     for (std::size_t i = 0; i < count; ++i)
                       out[i] = static_cast<std::byte>((std::to_integer<int>(in[i]) + 1) & mask);
                   });
}

Tensor from_gptq(Weight& weight) {
  const Scheme& scheme = weight.scheme();
  const Json* is_marlin = scheme.find({"is_marlin_format"});
  const std::string format = is_marlin != nullptr && is_marlin->boolean()
                                 ? "marlin"
                                 : scheme.text({"checkpoint_format", "format"});
  if (!format.empty() && format != "gptq" && format != "gptq_v2")
    throw unimplemented("GPTQ's format {} cannot be dequantized", in_quotes(format));
  const GroupedLayer layer(weight);
  const int bits = gptq_bits(scheme, layer);
  const Json* is_shuffled = scheme.find({"desc_act"});
  const bool needs_groups = layer.groups() > 1 && (is_shuffled != nullptr ? is_shuffled->boolean()
                                                                          : scheme.is_lone_shard);
  const Tensor* groups = needs_groups ? &weight.at({".g_idx"}) : weight.find({".g_idx"});
  const Shape shape{groups != nullptr ? groups->elements() : layer.words.shape()[0] * 32 / bits,
                    layer.outputs()};
  require_shape(layer.words, {words_for(shape[0], bits), shape[1]}, "its qweight");

  Tensor zeros = bit_fields(layer.zeros, 1, bits, layer.outputs());
  if (stores_zeros_less_one(scheme, zeros, bits)) zeros = plus_one(zeros, bits);
  const auto spread = [&](const Tensor& table) -> Expression {
    if (groups != nullptr) return by_group(table, 0, *groups, weight.name());
    return repeated(table, group_block(scheme, layer, shape), shape);
  };
  const Expression codes = bit_fields(layer.words, 0, bits, shape[0]);
  return in_model_layout(weight, (codes - spread(zeros)) * spread(layer.scales));
}

Tensor from_awq(Weight& weight) {
  const Scheme& scheme = weight.scheme();
  const std::string version =
      scheme.text({"backend"}) == "llm-awq" ? "llm-awq" : scheme.text({"version", "format"});
  if (!version.empty() && version != "gemm")
    throw unimplemented("AWQ's version {} cannot be dequantized. gemm can", in_quotes(version));
  if (const Json* bits = scheme.find({"bits", "w_bit"}); bits != nullptr && bits->integer() != 4)
    throw unimplemented("AWQ with {} bits cannot be dequantized", bits->integer());
  const GroupedLayer layer(weight);
  const Shape shape{layer.words.shape()[0], 8 * layer.words.shape()[1]};
  require_shape(layer.scales, {layer.groups(), shape[1]}, "its scales");
  require_shape(layer.zeros, {layer.groups(), shape[1] / 8}, "its qzeros");
  const Shape block = group_block(scheme, layer, shape);
  const Expression codes = interleaved_nibbles(layer.words);
  return in_model_layout(weight,
                         (codes - repeated(interleaved_nibbles(layer.zeros), block, shape)) *
                             repeated(layer.scales, block, shape));
}

}  // namespace

Tensor from_gptq_or_awq(Weight& weight) {
  weight.require_method({"", "gptq", "awq"});
  const std::string& method = weight.scheme().method;
  if (!method.empty()) return method == "gptq" ? from_gptq(weight) : from_awq(weight);
  // Only AWQ packs the outputs.
  const GroupedLayer layer(weight);
  return layer.words.shape()[1] == layer.outputs() ? from_gptq(weight) : from_awq(weight);
}

}  // namespace tensorgraft::quantized_weights
