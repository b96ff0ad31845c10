#include "kernels/float_format.h"

#include "base/errors.h"

namespace tensorgraft {

FloatFormat format_of(DType dtype) {
  using Specials = FloatFormat::Specials;
  switch (dtype) {
    case DType::float64: return {11, 52, 1023, Specials::ieee};
    case DType::float32: return {8, 23, 127, Specials::ieee};
    case DType::bfloat16: return {8, 7, 127, Specials::ieee};
    case DType::float16: return {5, 10, 15, Specials::ieee};
    case DType::float8_e5m2: return {5, 2, 15, Specials::ieee};
    case DType::float8_e4m3fn: return {4, 3, 7, Specials::nan_all_ones};
    case DType::float8_e4m3fnuz: return {4, 3, 8, Specials::nan_minus_zero};
    case DType::float8_e4m3b11fnuz: return {4, 3, 11, Specials::nan_minus_zero};
    case DType::float8_e5m2fnuz: return {5, 2, 16, Specials::nan_minus_zero};
    default: throw internal_error("{} is not a floating type", name_of(dtype));
  }
}

}  // namespace tensorgraft
