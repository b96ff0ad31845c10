// torch's quantized tensors, which carry their own scales and zero points.

#include "base/bytes.h"
#include "base/errors.h"
#include "base/text.h"
#include "edit/quantized/families.h"
#include "edit/quantized/validation.h"
#include "tensor/kinds.h"

namespace tensorgraft::quantized_weights {
namespace {

Tensor affine_integers(const Tensor& stored) {
  const int per_byte = info(stored.dtype()).cell_elements;
  if (per_byte == 1) return stored;
  if (stored.shape().back() % per_byte != 0)
    throw unimplemented("its rows of {} do not fill whole bytes", name_of(stored.dtype()));
  const auto function = [per_byte](const std::byte* in, std::byte* out, std::size_t bytes,
                                   std::size_t) {
    const int bits = 8 / per_byte;
    const auto mask = static_cast<std::byte>((1 << bits) - 1);
    for (const std::byte byte : Bytes(in, bytes)) {
      for (int shift = 0; shift < 8; shift += bits) *out++ = (byte >> shift) & mask;
    }
  };
  return unpack(stored, stored.shape().back(),
                {DType::uint8, stored.shape().size() - 1, 1, per_byte, function});
}

}  // namespace

Tensor from_torch_affine(Weight& weight) {
  const auto& [scheme, scale, zero_point, channels, axis] = *weight.stored().impl().quantization();
  if (!scheme.starts_with("per_tensor_affine") && !scheme.starts_with("per_channel_affine"))
    throw unimplemented("torch's scheme {} cannot be dequantized", in_quotes(scheme));
  const Expression integers = affine_integers(weight.stored());
  if (channels.size() != 2)
    return weight.rounded((integers - static_cast<double>(zero_point)) * scale);
  const Shape& shape = integers.shape();
  if (axis < 0 || axis >= std::ssize(shape))
    throw data_loss("its scales lie along axis {}, which shape {} lacks", axis, to_string(shape));
  require_shape(channels[0], {shape[axis]}, "its scales");
  require_shape(channels[1], {shape[axis]}, "its zero points");
  Shape along(shape.size(), 1);
  along[axis] = shape[axis];
  return weight.rounded((integers - reshaped(channels[1], along)) * reshaped(channels[0], along));
}

}  // namespace tensorgraft::quantized_weights
