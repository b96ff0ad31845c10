#include "port/trace/activation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/box.h"

namespace tensorgraft::porting {
namespace {

constexpr std::size_t most_blocks = 64;
constexpr std::int64_t widest_in_blocks = 1 << 14;

/// Equal infinities, as in a mask, do not differ.
double squared_difference(float a, float b) {
  const double difference = a == b ? 0 : static_cast<double>(a) - b;
  return difference * difference;
}

/// `place` gives the index in the reference for one in the port.
template <typename Place>
double error_under(const Activation& reference, const Activation& port, const Place& place) {
  double squares = 0;
  for (std::int64_t at = 0; at < std::ssize(port.values); ++at)
    squares += squared_difference(reference.values[place(at)], port.values[at]);
  if (std::isnan(squares)) return std::numeric_limits<double>::infinity();
  return squares == 0 ? 0 : std::sqrt(squares) / reference.length;
}

struct Swap {
  std::int64_t b;
  std::int64_t c;
  std::int64_t d;

  std::int64_t operator()(std::int64_t at) const {
    const std::int64_t group = at / d % (b * c);
    return at + (((group % b * c) + (group / b) - group) * d);
  }
};

/// The most that the squares of so many differences may add up to, with room for chance.
double allowance(const Activation& reference, std::int64_t count, double tolerance) {
  const double limit = 3 * tolerance * reference.length;
  return limit * limit * static_cast<double>(count) / static_cast<double>(reference.values.size());
}

std::optional<Agreement> swapped_groups(const Activation& reference, const Activation& port,
                                        double tolerance) {
  const std::int64_t count = std::ssize(port.values);
  // A few values rule out nearly every swap. Zeros would not.
  Shape samples;
  for (std::int64_t i = 1; i < 256 && samples.size() < 16; ++i) {
    const std::int64_t at = i * 2654435761 % count;
    if (port.values[at] != 0) samples.push_back(at);
  }
  const double allowed = allowance(reference, std::ssize(samples), tolerance);
  const auto is_likely = [&](const Swap& swap) {
    double squares = 0;
    return std::ranges::all_of(samples, [&](std::int64_t at) {
      return (squares += squared_difference(reference.values[swap(at)], port.values[at])) <=
             allowed;
    });
  };
  const Shape divisors = divisors_of(count);
  for (const std::int64_t d : divisors) {
    for (const std::int64_t c : std::span(divisors).subspan(1)) {
      if (count / d % c != 0) continue;
      for (const std::int64_t b : std::span(divisors).subspan(1)) {
        if (b > count / d / c) break;
        const Swap swap{b, c, d};
        if (count / d / c % b != 0 || !is_likely(swap)) continue;
        const double error = error_under(reference, port, swap);
        if (error <= tolerance) return Agreement{error, {b, c, d}};
      }
    }
  }
  return std::nullopt;
}

/// Takes the longest run of the reference's columns that are left, again and again.
std::optional<Agreement> moved_blocks(const Activation& reference, const Activation& port,
                                      double tolerance) {
  const std::int64_t width = port.width();
  if (reference.width() != width || width > widest_in_blocks) return std::nullopt;
  const std::int64_t rows = std::min<std::int64_t>(std::ssize(port.values) / width, 16);
  const double allowed = allowance(reference, rows, tolerance);
  std::vector<bool> is_used(width);
  const auto run_from = [&](std::int64_t from, std::int64_t to) {
    std::int64_t run = 0;
    for (; std::max(from, to) + run < width && !is_used[from + run]; ++run) {
      double squares = 0;
      for (std::int64_t at = run; at < rows * width && squares <= allowed; at += width)
        squares += squared_difference(reference.values[from + at], port.values[to + at]);
      if (!(squares <= allowed)) break;
    }
    return run;
  };
  Shape columns;
  Shape starts;
  while (std::ssize(columns) < width) {
    std::pair<std::int64_t, std::int64_t> best;
    for (std::int64_t from = 0; from < width; ++from) {
      const std::int64_t run = run_from(from, std::ssize(columns));
      if (run > best.second) best = {from, run};
      from += std::max<std::int64_t>(run - 1, 0);
    }
    if (best.second == 0 || starts.size() == most_blocks) return std::nullopt;
    starts.push_back(best.first);
    for (std::int64_t i = 0; i < best.second; ++i)
      is_used[columns.emplace_back(best.first + i)] = true;
  }
  Agreement found{error_under(
      reference, port, [&](std::int64_t at) { return at - (at % width) + columns[at % width]; })};
  if (found.error > tolerance) return std::nullopt;
  Shape sorted = starts;
  std::ranges::sort(sorted);
  sorted.push_back(width);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    found.blocks.push_back(sorted[i + 1] - sorted[i]);
    found.order.push_back(std::ranges::find(sorted, starts[i]) - sorted.begin());
  }
  return found;
}

/// The mean of each feature, and the root of its mean square.
std::vector<std::array<double, 2>> moments_of(const Features& features) {
  const auto& [shape, values] = std::tie(features.activation->shape, features.activation->values);
  if (shape.empty() || values.empty()) return {};
  const std::int64_t stride = dense_strides(shape, 1)[features.axis];
  std::vector<std::array<double, 2>> moments(shape[features.axis]);
  const double share = static_cast<double>(moments.size()) / static_cast<double>(values.size());
  for (std::int64_t at = 0; at < std::ssize(values); ++at) {
    auto& [mean, square] = moments[at / stride % std::ssize(moments)];
    mean += share * values[at];
    square += share * values[at] * values[at];
  }
  for (auto& [mean, square] : moments) square = std::sqrt(square);
  return moments;
}

}  // namespace

Activation::Activation(Shape sizes, std::vector<float> numbers)
    : shape(std::move(sizes)), values(std::move(numbers)) {
  for (const double value : values) {
    has_nan |= std::isnan(value);
    if (!std::isfinite(value)) continue;
    sum += value;
    absolute_sum += std::abs(value);
    length += value * value;
  }
  length = std::sqrt(length);
}

Activation affine(const Activation& given, double factor, double offset) {
  std::vector<float> values = given.values;
  for (float& value : values) value = static_cast<float>((value * factor) + offset);
  return {given.shape, std::move(values)};
}

Activation standardised(const Activation& activation) {
  std::vector<float> values = activation.values;
  const auto width = static_cast<std::size_t>(activation.width());
  for (std::size_t start = 0; start < values.size(); start += width) {
    const std::span row = std::span(values).subspan(start, width);
    const double mean = std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(width);
    double squares = 0;
    for (const double value : row) squares += (value - mean) * (value - mean);
    const double scale = squares > 0 ? 1 / std::sqrt(squares) : 0;
    for (float& value : row) value = static_cast<float>((value - mean) * scale);
  }
  return {activation.shape, std::move(values)};
}

double rounding_of(DType dtype) {
  switch (dtype) {
    case DType::float16: return 0x1p-11;
    case DType::bfloat16: return 0x1p-8;
    case DType::float32: return 0x1p-24;
    default: return 0;
  }
}

Tolerance::Tolerance(DType coarsest, std::optional<double> given)
    : rounding_(rounding_of(coarsest)), given_(given) {}

double Tolerance::at(std::size_t depth) const {
  // Each layer rounds a few times, and the errors add up as in a random walk.
  return given_.value_or(
      std::max(finest, 2 * rounding_ * std::sqrt(static_cast<double>(depth + 4))));
}

bool Agreement::reorders_features(std::int64_t width) const {
  return !blocks.empty() || (!swapped.empty() && width % element_count(swapped) == 0);
}

double error_between(const Activation& reference, const Activation& port) {
  return error_under(reference, port, [](std::int64_t at) { return at; });
}

Agreement closest_by_shape(const Activation& reference, const Activation& port) {
  Agreement best{error_between(reference, port)};
  const Shape& shape = reference.shape;
  const auto axis = [&](std::size_t at) { return shape.begin() + static_cast<std::ptrdiff_t>(at); };
  for (std::size_t b = 0; b < shape.size(); ++b) {
    for (std::size_t c = b + 1; c < shape.size(); ++c) {
      for (std::size_t d = c + 1; d <= shape.size(); ++d) {
        Shape moved(shape.begin(), axis(b));
        for (const auto& [from, to] : {std::pair(c, d), {b, c}, {d, shape.size()}})
          moved.insert(moved.end(), axis(from), axis(to));
        const Swap swap{element_count({axis(b), axis(c)}), element_count({axis(c), axis(d)}),
                        element_count({axis(d), shape.end()})};
        if (moved != port.shape || swap.b == 1 || swap.c == 1) continue;
        const double error = error_under(reference, port, swap);
        if (error < best.error) best = {error, {swap.b, swap.c, swap.d}};
      }
    }
  }
  return best;
}

double error_in_shape(const Activation& reference, const Activation& port) {
  return reference.shape == port.shape ? error_between(reference, port)
                                       : closest_by_shape(reference, port).error;
}

bool may_agree(const Activation& reference, const Activation& port, double tolerance) {
  const double reach = tolerance * reference.length;
  const double of_sums = reach * std::sqrt(static_cast<double>(port.values.size()));
  return reference.values.size() == port.values.size() && !port.values.empty() && !port.has_nan &&
         std::abs(reference.length - port.length) <= reach &&
         std::abs(reference.sum - port.sum) <= of_sums &&
         std::abs(reference.absolute_sum - port.absolute_sum) <= of_sums;
}

std::optional<Agreement> agreement_in_other_layout(const Activation& reference,
                                                   const Activation& port, double tolerance) {
  std::optional<Agreement> found = swapped_groups(reference, port, tolerance);
  return found ? found : moved_blocks(reference, port, tolerance);
}

bool has_same_features(std::span<const Features> reference, const Features& port,
                       double tolerance) {
  std::vector<std::array<double, 2>> known;
  for (const Features& features : reference)
    std::ranges::move(moments_of(features), std::back_inserter(known));
  std::ranges::sort(known);
  const Activation& own = *port.activation;
  const double typical = own.length / std::sqrt(static_cast<double>(own.values.size()));
  return !own.has_nan && std::ranges::all_of(moments_of(port), [&](const auto& feature) {
    const double reach = tolerance * std::max(typical, feature[1]);
    const auto first = std::ranges::lower_bound(known, std::array{feature[0] - reach, 0.0});
    const auto end = std::ranges::upper_bound(known, std::array{feature[0] + reach, HUGE_VAL});
    return std::any_of(first, std::max(first, end),
                       [&](const auto& other) { return std::abs(other[1] - feature[1]) <= reach; });
  });
}

}  // namespace tensorgraft::porting
