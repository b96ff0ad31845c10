#include "render/show/words.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/format.h"
#include "base/json_writer.h"
#include "kernels/cast.h"
#include "kernels/numbers.h"
#include "tensor/impl.h"

namespace tensorgraft::show {
namespace {

using Words = std::vector<std::string>;

/// NumPy's default: the most digits after the point.
constexpr int precision = 8;

/// The cells as numbers. A complex cell gives its real part and then its imaginary part.
template <typename Number>
std::vector<Number> numbers_in(DType dtype, Bytes cells) {
  std::vector<Number> numbers(cells.size() / info(part_of(dtype)).cell_bytes);
  widen(dtype, cells, numbers.data());
  return numbers;
}

Words integer_words(DType dtype, Bytes cells) {
  Words words;
  for (const long double number : numbers_in<long double>(dtype, cells)) {
    words.push_back(number < 0 ? std::to_string(static_cast<std::int64_t>(number))
                               : std::to_string(static_cast<std::uint64_t>(number)));
  }
  return words;
}

void align_right(Words& words) {
  std::size_t width = 0;
  for (const std::string& word : words) width = std::max(width, word.size());
  for (std::string& word : words) word.insert(0, width - word.size(), ' ');
}

double rounded_to(DType dtype, double value) {
  std::array<std::byte, sizeof value> stored{};
  cast_floats(DType::float64, reinterpret_cast<const std::byte*>(&value), dtype, stored.data(), 1);
  widen(dtype, Bytes(stored).first(info(dtype).cell_bytes), &value);
  return value;
}

/// The fewest digits after the point that distinguish a finite value from the others of its dtype.
int digits_needed(DType dtype, double value, bool scientific) {
  const auto spelled = [&](int digits) {
    return scientific ? formatted("{:.{}e}", value, digits) : formatted("{:.{}f}", value, digits);
  };
  for (int digits = 0; digits < precision; ++digits) {
    const std::string text = spelled(digits);
    double parsed = 0;
    std::from_chars(text.data(), text.data() + text.size(), parsed);
    if (rounded_to(dtype, parsed) == value) return digits;
  }
  std::string text = spelled(precision);
  text.resize(std::min(text.size(), text.find('e')));
  return static_cast<int>(text.find_last_not_of('0') - text.find('.'));
}

bool needs_exponents(DType dtype, const std::vector<double>& values) {
  double least = INFINITY;
  double most = 0;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
  }
  return most >= 1e8 || least < rounded_to(dtype, 1e-4) || most / least > 1000;
}

Words float_words(DType dtype, const std::vector<double>& values, bool always_signed) {
  const bool scientific = needs_exponents(dtype, values);
  std::vector<int> digits;
  bool long_exponents = false;
  for (const double value : values) {
    digits.push_back(std::isfinite(value) ? digits_needed(dtype, value, scientific) : 0);
    long_exponents |= std::isfinite(value) && formatted("{:.0e}", std::abs(value)).size() > 5;
  }
  const int most = digits.empty() ? 0 : std::ranges::max(digits);
  Words words;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double value = std::isnan(values[i]) ? NAN : values[i];
    std::string word = always_signed && !std::signbit(value) ? "+" : "";
    if (!std::isfinite(value)) {
      word += formatted("{}", value);
    } else if (scientific) {
      word += formatted("{:#.{}e}", value, most);
      if (long_exponents && word.size() - word.find('e') == 4) word.insert(word.size() - 2, "0");
    } else {
      word += formatted("{:.{}f}{}", value, digits[i], digits[i] == 0 ? "." : "");
      word.append(most - digits[i], ' ');
    }
    words.push_back(std::move(word));
  }
  align_right(words);
  return words;
}

Words complex_words(DType part, const std::vector<double>& halves) {
  std::array<std::vector<double>, 2> parts;
  for (std::size_t i = 0; i < halves.size(); ++i) parts[i % 2].push_back(halves[i]);
  Words words = float_words(part, parts[0], false);
  Words imaginary = float_words(part, parts[1], true);
  for (std::size_t i = 0; i < words.size(); ++i) {
    words[i] += imaginary[i].insert(imaginary[i].find_last_not_of(' ') + 1, "j");
  }
  return words;
}

}  // namespace

Words aligned_words(DType dtype, Bytes cells) {
  if (is_complex(dtype)) return complex_words(part_of(dtype), numbers_in<double>(dtype, cells));
  if (is_floating(dtype)) return float_words(dtype, numbers_in<double>(dtype, cells), false);
  Words words = integer_words(dtype, cells);
  if (dtype == DType::boolean) {
    for (std::string& word : words) word = word == "0" ? "False" : " True";
  }
  align_right(words);
  return words;
}

Words json_words(DType dtype, Bytes cells) {
  if (!is_floating(part_of(dtype))) {
    Words words = integer_words(dtype, cells);
    if (dtype == DType::boolean) {
      for (std::string& word : words) word = word == "0" ? "false" : "true";
    }
    return words;
  }
  const std::vector<double> numbers = numbers_in<double>(dtype, cells);
  const auto word = [&](std::size_t i) { return JsonWriter(0).real(numbers[i]).finish(); };
  Words words;
  for (std::size_t i = 0; i < numbers.size(); i += is_complex(dtype) ? 2 : 1) {
    words.push_back(is_complex(dtype) ? formatted("[{}, {}]", word(i), word(i + 1)) : word(i));
  }
  return words;
}

}  // namespace tensorgraft::show
