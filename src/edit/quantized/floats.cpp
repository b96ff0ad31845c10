// Floats of 8 and 4 bits with a scale for each tensor, row or block.

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/scales.h"
#include "edit/quantized/codes.h"
#include "edit/quantized/families.h"
#include "edit/quantized/scaling.h"
#include "edit/quantized/validation.h"
#include "tensor/kinds.h"

namespace tensorgraft::quantized_weights {
namespace {

std::vector<StatedBlock> fp8_blocks(const Scheme& scheme) {
  // Other layouts of ComfyUI's have their scales in the order of a GPU's tiles.
  if (scheme.method == "comfyui") return {{0, 0}, {1, 0}};
  const Json* stated = scheme.find({"weight_block_size"});
  if (stated == nullptr) return {};
  const Shape sizes = stated->integers();
  if (sizes.size() != 2 || std::ranges::min(sizes) < 1)
    throw data_loss("the config's weight_block_size is {}, not two sizes", to_string(sizes));
  return {{sizes[0], sizes[1]}};
}

}  // namespace

Tensor from_fp8(Weight& weight) {
  const Tensor& stored = weight.stored();
  if (!is_float8(stored.dtype())) weight.require_method({});
  weight.require_method({"", "fp8", "fbgemm_fp8", "mxfp8", "modelopt", "comfyui"});
  // ComfyUI's note only repeats the dtype. Finding it marks it as used.
  weight.find({".comfy_quant"});
  // DeepSeek's scale_inv, too, is what the stored values are multiplied by.
  const Tensor& scales = weight.at({"weight_scale", "_scale_inv", ".scale_weight"});
  const Shape block = block_of(scales.shape(), stored.shape(), fp8_blocks(weight.scheme()));
  return weight.rounded(stored * over_blocks(scale_values(scales), block, stored.shape()));
}

Tensor from_mxfp4(Weight& weight) {
  weight.require_method({"", "mxfp4"});
  constexpr std::int64_t block = 32;
  const Tensor& scales = weight.at({"_scales"});
  require_rank(weight.stored(), 4, "its blocks");
  require_dtype(weight.stored(), DType::uint8, "its blocks");
  const Shape& stored = weight.stored().shape();
  require_shape(weight.stored(), {stored[0], stored[1], stored[2], block / 2}, "its blocks");
  require_shape(scales, {stored[0], stored[1], stored[2]}, "its scales");
  const Shape shape{stored[0], stored[1], stored[2] * block};
  const Tensor codes = nibble_values(reshape(weight.stored(), {shape[0], shape[1], shape[2] / 2}),
                                     shape[2], e2m1_values);
  // gpt-oss multiplies by its experts from the other side.
  return permute(weight.rounded(codes * repeated(scale_values(scales), {1, 1, block}, shape)),
                 {0, 2, 1});
}

Tensor from_modelopt(Weight& weight) {
  const std::string algorithm = weight.scheme().text({"quant_algo"});
  if (algorithm == "fp8" || algorithm == "fp8_per_channel_per_token") return from_fp8(weight);
  if (algorithm != "nvfp4") {
    throw unimplemented("ModelOpt's quant_algo {} cannot be dequantized. FP8 and NVFP4 can",
                        in_quotes(algorithm));
  }
  require_rank(weight.stored(), 2, "the weight");
  require_dtype(weight.stored(), DType::uint8, "the weight");
  const Shape shape{weight.stored().shape()[0], 2 * weight.stored().shape()[1]};
  const Tensor& scales = weight.at({"weight_scale"});
  const Tensor& global = weight.at({"weight_scale_2"});
  require_dtype(scales, DType::float8_e4m3fn, "its weight_scale");
  const Json* group = weight.scheme().find({"group_size"});
  const StatedBlock stated{1, group != nullptr ? group->integer() : 16};
  const Shape block = block_of(scales.shape(), shape, {&stated, 1});
  return weight.rounded(
      nibble_values(weight.stored(), shape[1], e2m1_values) *
      over_blocks(scales * single_value(global, "its weight_scale_2"), block, shape));
}

}  // namespace tensorgraft::quantized_weights
