#pragma once

#include <cstdint>
#include <string>

#include "formats/message_patches.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft::tensorflow {

/// `tensor_content`, which holds the raw bytes of a TensorProto. The typed lists come after it.
inline constexpr std::uint64_t content_field = 4;

/// The TensorProto of a Const node, without its values.
struct Constant {
  NestPtr message{};
  DType dtype = DType::unknown;
  Shape shape{};
  ValueFields values{};
};

/// The cursor stands at the payload of `message`.
Constant read_constant(Cursor& cursor, NestPtr message);

/// `name` is for errors. Throws data_loss if the values do not fit the shape.
Tensor values_of(const Constant& constant, const SourcePtr& file, const std::string& name);

}  // namespace tensorgraft::tensorflow
