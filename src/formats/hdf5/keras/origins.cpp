#include "formats/hdf5/keras/origins.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/hash_index.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::hdf5 {
namespace {

void append_values(const Json& value, std::string& text) {
  if (value.key() == "name" || value.key() == "shared_object_id") return;
  if (value.type() == JsonType::object || value.type() == JsonType::array) {
    for (const Json& item : value.type() == JsonType::object ? value.object() : value.array())
      append_values(item, text);
  } else {
    text.append(value.scalar_text()).append(" ");
  }
}

/// `steps` is how many more calls it may look at.
std::string derivation_within(const Call& call, bool in_full, int& steps) {
  if (call.inputs.empty() || --steps < 0) return input_name_of(call);
  // A table stands for its input, however the ids were made.
  if (call.type == "Embedding" && !input_name_of(call).empty()) return input_name_of(call);
  std::vector<std::string> inputs;
  for (const Call* input : call.inputs) inputs.push_back(derivation_within(*input, in_full, steps));
  if (only_moves_values(call)) return inputs[0];

  std::string operation = call.type + (call.arguments.empty() ? "" : "@" + call.arguments);
  if (in_full) {
    std::string settings;
    append_values(*call.settings, settings);
    operation += formatted("@{:x}", hash_of(settings) & 0xffffff);
  }
  if (inputs.size() == 1) return child_of(inputs[0], operation, '.');
  // A layer that its author has named goes by that name, which stays when it gains an input.
  std::string stem(without_serial(last_segment(call.path, '/')));
  std::erase(stem, '_');
  if (stem != lowercase(call.type)) return std::string(last_segment(call.path, '/'));
  constexpr auto commuting =
      std::to_array<std::string_view>({"Add", "Multiply", "Dot", "Average", "Maximum", "Minimum"});
  if (is_among(call.type, commuting)) std::ranges::sort(inputs);
  return operation + "." + joined(inputs, ".");
}

}  // namespace

bool only_moves_values(const Call& call) {
  constexpr auto types =
      std::to_array<std::string_view>({"Reshape", "Flatten", "Squeeze", "ExpandDims", "Cast"});
  return call.inputs.size() == 1 &&
         (is_among(call.type, types) || call.type.ends_with("Identity") ||
          contains(call.type, "Dropout"));
}

std::string input_name_of(const Call& call) {
  const Call* origin = &call;
  for (int step = 0; origin->inputs.size() == 1 && step < longest_chain; ++step)
    origin = origin->inputs[0];
  const std::string_view name = last_segment(origin->path, '/');
  const std::string_view stem = without_serial(name);
  const bool is_chosen = stem != "input_layer" && stem != "input" && stem != "keras_tensor";
  return origin->type == "InputLayer" && is_chosen ? std::string(name) : "";
}

std::string derivation_of(const Call& call, bool in_full) {
  int steps = longest_chain;
  return derivation_within(call, in_full, steps);
}

}  // namespace tensorgraft::hdf5
