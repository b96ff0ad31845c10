#include "edit/quantized/validation.h"

#include "base/box.h"
#include "base/errors.h"
#include "base/text.h"
#include "kernels/numbers.h"

namespace tensorgraft::quantized_weights {

void require_shape(const Tensor& tensor, const Shape& shape, std::string_view what) {
  if (tensor.shape() == shape) return;
  throw data_loss("the shape of {} is {}, but should be {}", what, to_string(tensor.shape()),
                  to_string(shape));
}

void require_rank(const Tensor& tensor, std::size_t rank, std::string_view what) {
  if (tensor.shape().size() == rank && tensor.elements() > 0) return;
  throw data_loss("the shape of {} is {}, but should have {} axes, none of them empty", what,
                  to_string(tensor.shape()), rank);
}

void require_dtype(const Tensor& tensor, DType dtype, std::string_view what) {
  if (tensor.dtype() == dtype) return;
  throw data_loss("the dtype of {} is {}, but should be {}", what, name_of(tensor.dtype()),
                  name_of(dtype));
}

void require_floats(const Tensor& tensor, std::string_view what) {
  if (is_floating(tensor.dtype())) return;
  throw data_loss("the dtype of {} is {}, but should be a floating one", what,
                  name_of(tensor.dtype()));
}

Expression single_value(const Tensor& tensor, std::string_view what) {
  require_floats(tensor, what);
  if (tensor.elements() != 1) require_shape(tensor, {1}, what);
  return reshaped(tensor, {});
}

std::vector<double> read_numbers(const Tensor& tensor, std::int64_t count, std::string_view what) {
  if (tensor.elements() != count || !is_real(tensor.dtype())) {
    throw data_loss("{} is {} {}, but should be {}", what, name_of(tensor.dtype()),
                    to_string(tensor.shape()), counted(count, "number"));
  }
  if (!tensor.has_values())
    throw invalid_argument("it needs the values of {}, which a spec lacks", what);
  std::vector<std::byte> bytes(tensor.bytes());
  tensor.read(bytes);
  std::vector<double> numbers(count);
  widen(tensor.dtype(), bytes, numbers.data());
  return numbers;
}

}  // namespace tensorgraft::quantized_weights
