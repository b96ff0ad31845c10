// The formats of the library compressed-tensors. A weight's group in the config is the one that
// fits its shapes. The groups' `targets` are of no use, since a module may have another name in
// memory than in the files.

#include <algorithm>
#include <array>
#include <set>

#include "base/box.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/scales.h"
#include "edit/quantized/codes.h"
#include "edit/quantized/families.h"
#include "edit/quantized/scaling.h"
#include "edit/quantized/validation.h"
#include "tensor/kinds.h"

namespace tensorgraft::quantized_weights {
namespace {

void require_known_format(const Json& holder) {
  constexpr auto known = std::to_array<std::string_view>(
      {"float-quantized", "int-quantized", "naive-quantized", "pack-quantized",
       "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision"});
  const Json* format = holder.find("format");
  if (format == nullptr || is_among(format->string(), known)) return;
  throw unimplemented("the format {} of compressed-tensors cannot be dequantized",
                      in_quotes(format->string()));
}

/// Rotations that were multiplied into both sides of a layer leave a plain model. Others do not.
void require_no_online_transform(const Scheme& scheme) {
  const Json* transforms = scheme.find({"transform_config"});
  const Json* groups = transforms != nullptr ? transforms->find("config_groups") : nullptr;
  if (groups == nullptr) return;
  for (const Json& group : groups->object()) {
    for (const Json& use : group.at("apply").array()) {
      if (use.at("location").string().starts_with("weight_")) continue;
      throw unimplemented(
          "its transform_config rotates activations as the model runs, which a plain model does "
          "not do");
    }
  }
}

StatedBlock block_of_strategy(const Json& weights) {
  const Json* stated = weights.find("strategy");
  const std::string strategy = stated != nullptr ? stated->string() : "";
  if (strategy == "tensor") return {0, 0};
  if (strategy == "channel") return {1, 0};
  if (strategy == "group" || strategy == "tensor_group")
    return {1, weights.at("group_size").integer()};
  if (strategy != "block")
    throw unimplemented("the strategy {} cannot be dequantized", in_quotes(strategy));
  const Shape sizes = weights.at("block_structure").integers();
  if (sizes.size() != 2)
    throw data_loss("the config's block_structure is {}, not two sizes", to_string(sizes));
  return {sizes[0], sizes[1]};
}

/// What the groups of a config allow for weights of one type. Without a config, anything.
struct AllowedLayouts {
  AllowedLayouts(const Scheme& scheme, std::string_view type) {
    const Json* groups = scheme.find({"config_groups"});
    if (groups == nullptr) return;
    require_known_format(*scheme.config);
    require_no_online_transform(scheme);
    const Json* sparsity = scheme.find({"sparsity_config"});
    const Json* format = sparsity != nullptr ? sparsity->find("format") : nullptr;
    if (format != nullptr && format->string() != "dense") require_known_format(*sparsity);
    bits.clear();
    may_be_symmetric = false;
    for (const Json& group : groups->object()) {
      const Json* weights = group.find("weights");
      if (weights == nullptr) continue;
      require_known_format(group);
      if (weights->at("type").string() != type) continue;
      blocks.push_back(block_of_strategy(*weights));
      bits.insert(weights->at("num_bits").integer());
      const Json* symmetric = weights->find("symmetric");
      may_be_symmetric |= symmetric == nullptr || symmetric->boolean();
    }
    if (blocks.empty()) throw data_loss("no group of the config has weights of type {}", type);
  }

  std::vector<StatedBlock> blocks;
  std::set<std::int64_t> bits{1, 2, 3, 4, 5, 6, 7, 8};
  bool may_be_symmetric = true;
};

/// The shape that a weight had before it was packed into words.
Shape shape_before_packing(Weight& weight) {
  const std::vector<double> sizes = read_numbers(
      weight.at({"weight_shape"}), std::ssize(weight.stored().shape()), "its weight_shape");
  Shape shape;
  for (const double size : sizes) {
    if (!(size >= 1) || size > 32 * static_cast<double>(weight.stored().elements()))
      throw data_loss("its weight_shape has the size {}, which it cannot hold", size);
    shape.push_back(static_cast<std::int64_t>(size));
  }
  if (shape.size() < 2) throw data_loss("it has shape {}, and is no matrix", to_string(shape));
  return shape;
}

int bits_of_packed(const Tensor& packed, const Shape& shape, const AllowedLayouts& allowed) {
  std::vector<int> fitting;
  for (int bits = 1; bits <= 8; ++bits) {
    Shape words = shape;
    words.back() = words_for(shape.back(), bits);
    if (allowed.bits.contains(bits) && words == packed.shape()) fitting.push_back(bits);
  }
  if (fitting.size() > 1) throw needs_config("how many bits each value has");
  if (fitting.empty()) {
    throw data_loss("it has shape {}, which does not fit its weight_shape {}",
                    to_string(packed.shape()), to_string(shape));
  }
  return fitting.front();
}

/// Fields count from the lowest value up, and are not in two's complement.
Expression signed_fields(const Tensor& words, std::size_t axis, int bits, std::int64_t length) {
  return Expression(bit_fields(words, axis, bits, length)) - (1 << (bits - 1));
}

/// Newer versions pack the zero points of packed weights too, along the rows.
Expression zero_points_of(const Tensor& stored, const Shape& scales, int bits) {
  if (bits == 0 || stored.dtype() != DType::int32 || scales.size() < 2) {
    require_shape(stored, scales, "its weight_zero_point");
    return stored;
  }
  const std::size_t rows = scales.size() - 2;
  Shape words = scales;
  words[rows] = words_for(scales[rows], bits);
  require_shape(stored, words, "its weight_zero_point");
  return signed_fields(stored, rows, bits, scales[rows]);
}

/// The stored values of a weight, before any scale. `bits` is 0 unless they were packed integers.
struct Codes {
  Expression values;
  int bits = 0;
};

Codes codes_of(Weight& weight, const AllowedLayouts& allowed) {
  const Tensor& stored = weight.stored();
  if (stored.dtype() == DType::int32) {
    const Shape shape = shape_before_packing(weight);
    const int bits = bits_of_packed(stored, shape, allowed);
    return {signed_fields(stored, shape.size() - 1, bits, shape.back()), bits};
  }
  if (stored.dtype() == DType::uint8 && weight.is_stored_as("weight_packed")) {
    require_rank(stored, 2, "the weight");
    return {nibble_values(stored, 2 * stored.shape()[1], e2m1_values)};
  }
  // Other libraries pack two values into an int8, and use the same names.
  if (stored.dtype() == DType::int8) {
    weight.require_method({"compressed-tensors"});
  } else if (!is_float8(stored.dtype())) {
    weight.require_method({});
  }
  return {stored};
}

}  // namespace

Tensor from_compressed_tensors(Weight& weight) {
  weight.require_method({"", "compressed-tensors"});
  const DType dtype = weight.stored().dtype();
  const bool is_integer = dtype == DType::int8 || dtype == DType::int32;
  const AllowedLayouts allowed(weight.scheme(), is_integer ? "int" : "float");
  const auto [codes, bits] = codes_of(weight, allowed);
  const Shape& shape = codes.shape();

  const Tensor& stored_scales = weight.at({"weight_scale"});
  Expression scales = scale_values(stored_scales);
  if (weight.has("weight_global_scale") ||
      (dtype == DType::uint8 && is_float8(stored_scales.dtype())))
    scales = scales / single_value(weight.at({"weight_global_scale"}), "its weight_global_scale");
  const Shape block = block_of(scales.shape(), shape, allowed.blocks);
  const Tensor* groups = weight.find({"weight_g_idx"});
  if (groups != nullptr) {
    require_shape(*groups, {shape.back()}, "its weight_g_idx");
    require_shape(stored_scales, {shape.front(), divide_up(shape.back(), block.back())},
                  "its weight_scale");
  }
  const auto spread = [&](const Expression& table) -> Expression {
    if (groups == nullptr) return over_blocks(table, block, shape);
    return by_group(as_tensor(table), 1, *groups, weight.name());
  };

  const bool needs_zero_points =
      is_integer && (!allowed.may_be_symmetric || weight.scheme().is_lone_shard);
  if (!needs_zero_points && !weight.has("weight_zero_point"))
    return weight.rounded(codes * spread(scales));
  const Expression zero_points =
      zero_points_of(weight.at({"weight_zero_point"}), stored_scales.shape(), bits);
  return weight.rounded((codes - spread(zero_points)) * spread(scales));
}

}  // namespace tensorgraft::quantized_weights
