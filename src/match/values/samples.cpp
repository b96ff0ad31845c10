#include "match/values/samples.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/box.h"
#include "kernels/numbers.h"
#include "tensor/stream.h"

namespace tensorgraft::matching {
namespace {

/// The largest relative and absolute errors of a cast to this dtype.
std::pair<double, double> rounding_of(DType dtype) {
  switch (dtype) {
    case DType::float64: return {0, 0};
    case DType::float32: return {0x1p-23, 0};
    case DType::float16: return {0x1p-10, 0x1p-24};
    case DType::bfloat16: return {0x1p-7, 0};
    default: return {0x1p-3, 0x1p-9};
  }
}

std::vector<double> widened(DType dtype, Bytes bytes) {
  const std::size_t width = info(dtype).cell_bytes;
  std::vector<double> values(bytes.size() / width);
  for (std::size_t at = 0; at < values.size(); at += batch_elements) {
    const std::size_t count = std::min(batch_elements, values.size() - at);
    widen(dtype, bytes.subspan(at * width, count * width), &values[at]);
  }
  return values;
}

}  // namespace

Tolerance::Tolerance(DType a, DType b, bool computed) {
  constexpr double arithmetic = 0x1p-20;
  if (a == b && !computed) return;
  relative_ = std::max({rounding_of(a).first, rounding_of(b).first, computed ? arithmetic : 0});
  absolute_ = std::max({rounding_of(a).second, rounding_of(b).second, computed ? relative_ : 0});
}

bool Tolerance::allows(double a, double b) const { return a == b || std::abs(a - b) <= reach(a); }

double Tolerance::reach(double value) const { return absolute_ + (relative_ * std::abs(value)); }

std::vector<Ends> ends_of(std::span<const Weight* const> weights, const JobOptions& job) {
  constexpr std::size_t widest = sizeof(double);
  std::vector<std::byte> bytes(2 * widest * weights.size());
  std::vector<ReadRequest> requests;
  for (const Weight* weight : weights) {
    const Shape ones(weight->shape().size(), 1);
    Shape last = weight->shape();
    for (std::int64_t& index : last) --index;
    for (const Shape& start : {Shape(ones.size(), 0), last}) {
      requests.push_back(
          {&weight->entry->tensor.impl(), {start, ones}, &bytes[widest * requests.size()]});
    }
  }
  Engine engine(job, bytes.size());
  read_all(requests, engine);
  const auto value = [&](const ReadRequest& request) {
    return widened(request.tensor->dtype(),
                   {request.out, static_cast<std::size_t>(request.tensor->cell_bytes())})[0];
  };
  std::vector<Ends> ends;
  for (std::size_t i = 0; i < requests.size(); i += 2)
    ends.push_back({value(requests[i]), value(requests[i + 1])});
  return ends;
}

std::vector<double> values_in(const Tensor& tensor, const Box& box) {
  std::vector<std::byte> bytes(element_count(box.size) * info(tensor.dtype()).cell_bytes);
  // Tensor::read() would check all of a small tensor, and matching samples every one.
  const ReadRequest request{&tensor.impl(), box, bytes.data()};
  const JobOptions job;
  Engine engine(job, bytes.size());
  read_all({&request, 1}, engine);
  engine.check_sources();
  return widened(tensor.dtype(), bytes);
}

std::vector<double> sample_of(const Tensor& tensor, std::int64_t sixteenths) {
  const std::size_t axes = std::clamp<std::size_t>(long_axes(tensor.shape()), 1, 4);
  const std::int64_t side = std::array<std::int64_t, 4>{512, 24, 8, 5}[axes - 1];
  Box box;
  for (const std::int64_t length : tensor.shape()) {
    box.size.push_back(element_count(box.size) > 512 ? 1 : std::min(length, side));
    box.start.push_back((length - box.size.back()) * sixteenths / 16);
  }
  return values_in(tensor, box);
}

Likeness compare_samples(const Tensor& a, const Tensor& b, bool computed) {
  // The share of a sample's variance that further training may change.
  constexpr double most_change = 0.05;
  const Tolerance tolerance(a.dtype(), b.dtype(), computed);
  bool is_equal = true;
  bool varies = false;
  for (const std::int64_t sixteenths : {0, 3, 7, 9, 11, 14, 16}) {
    const std::vector<double> left = sample_of(a, sixteenths);
    const std::vector<double> right = sample_of(b, sixteenths);
    const double mean = std::reduce(left.begin(), left.end()) / static_cast<double>(left.size());
    double change = 0;
    double spread = 0;
    for (std::size_t i = 0; i < left.size(); ++i) {
      is_equal &= tolerance.allows(left[i], right[i]);
      varies |= std::abs(left[i] - left[0]) > 4 * tolerance.reach(left[0]);
      change += (left[i] - right[i]) * (left[i] - right[i]);
      spread += (left[i] - mean) * (left[i] - mean);
    }
    if (!is_equal && !(change <= most_change * spread)) return Likeness::differ;
    if (std::ssize(left) == a.elements()) break;
  }
  if (!is_equal) return Likeness::close;
  return varies ? Likeness::same : Likeness::constant;
}

}  // namespace tensorgraft::matching
