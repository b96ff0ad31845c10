// The output of `stats`, as text and as JSON.

#include <algorithm>
#include <cmath>

#include "base/box.h"
#include "base/columns.h"
#include "base/errors.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/lookup.h"
#include "tensorgraft/values.h"

namespace tensorgraft {
namespace {

using Results = std::vector<std::optional<Statistics>>;

/// What is shown for a tensor that holds no numbers.
constexpr Statistics no_statistics{NAN, NAN, NAN, NAN, 0, 0, 0};

std::string as_json(std::span<const Entry* const> entries, const Results& results) {
  JsonWriter json;
  json.begin_object().key("tensors").begin_array();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Tensor& tensor = entries[i]->tensor;
    json.begin_object().key("name").string(entries[i]->name);
    json.key("dtype").string(name_of(tensor.dtype())).key("shape").integers(tensor.shape());
    const Statistics found = results[i].value_or(no_statistics);
    for (const auto& [key, value] : {std::pair("min", found.min), std::pair("max", found.max),
                                     std::pair("mean", found.mean), std::pair("std", found.std)}) {
      std::isnan(value) ? json.key(key).null() : json.key(key).real(value);
    }
    for (const auto& [key, count] : {std::pair("nan", found.nan), std::pair("inf", found.inf),
                                     std::pair("zeros", found.zeros)}) {
      results[i] ? json.key(key).integer(count) : json.key(key).null();
    }
    json.end();
  }
  return json.end().end().finish();
}

std::string as_lines(std::span<const Entry* const> entries, const Results& results, bool colored) {
  const Columns::Column number{true};
  const Columns::Column alarm{true, Color::red};
  Columns columns(
      {{}, {false, Color::dim}, {}, number, number, number, number, number, alarm, alarm});
  columns.add({"name", "dtype", "shape", "min", "max", "mean", "std", "zeros", "nan", "inf"});
  const auto real = [](double value) {
    return std::isnan(value) ? "" : formatted("{:.5g}", value);
  };
  const auto count = [](std::uint64_t value) { return value == 0 ? "" : with_commas(value); };
  std::vector<std::string> not_finite;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = *entries[i];
    const Statistics found = results[i].value_or(no_statistics);
    columns.add({printable(entry.name), std::string(name_of(entry.tensor.dtype())),
                 to_string(entry.tensor.shape()), real(found.min), real(found.max),
                 real(found.mean), real(found.std), count(found.zeros), count(found.nan),
                 count(found.inf)});
    if (found.nan + found.inf > 0) not_finite.push_back(entry.name);
  }
  std::string summary = counted(entries.size(), "tensor");
  if (const auto others = std::ranges::count(results, false, &Results::value_type::has_value)) {
    summary += formatted(", {} of them not numeric", with_commas(others));
  }
  summary += not_finite.empty() ? "; no NaN or Inf" : "; NaN or Inf in " + some_of(not_finite);
  return columns.render(colored) + painted(summary, Color::bold, colored) + "\n";
}

}  // namespace

std::string render_statistics(const Checkpoint& checkpoint, Rendering rendering,
                              std::span<const std::string> globs, const JobOptions& job) {
  require_matches(checkpoint, globs, "the pattern");
  std::vector<const Entry*> entries;
  std::vector<Tensor> tensors;
  for (const Entry& entry : checkpoint.all_entries()) {
    if (globs.empty() ? entry.implied : first_match(globs, entry) == nullptr) continue;
    require_values(checkpoint, entry);
    entries.push_back(&entry);
    tensors.push_back(entry.tensor);
  }
  const Results results = statistics(tensors, job);
  return rendering == Rendering::json
             ? as_json(entries, results)
             : as_lines(entries, results, rendering == Rendering::colored_text);
}

}  // namespace tensorgraft
