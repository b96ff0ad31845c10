#include "embeddings/find/origin.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "base/url.h"
#include "checkpoint/extras.h"
#include "checkpoint/facts.h"
#include "checkpoint/naming.h"
#include "codec/json.h"
#include "io/path.h"

namespace tensorgraft::embeddings {
namespace {

using Step = std::optional<std::int64_t>;

/// The surest first.
constexpr auto step_names = std::to_array<std::string_view>(
    {"global_step", "global_steps", "step", "steps", "iteration", "iterations", "iter"});

Step step_in(std::string_view text) {
  constexpr std::size_t most_digits = 18;
  const std::optional<std::uint64_t> number =
      text.size() <= most_digits ? parse_unsigned(text) : std::nullopt;
  return number ? Step(*number) : std::nullopt;
}

template <typename Number>
Step read_step(const Tensor& tensor) {
  Number value{};
  tensor.read(std::as_writable_bytes(std::span(&value, 1)));
  return step_in(formatted("{}", value));
}

/// torch's optimizers count in floats.
Step step_in(const Tensor& tensor) {
  if (!tensor.shape().empty() || !tensor.has_values()) return std::nullopt;
  if (tensor.dtype() == DType::int64) return read_step<std::int64_t>(tensor);
  if (tensor.dtype() == DType::int32) return read_step<std::int32_t>(tensor);
  return tensor.dtype() == DType::float32 ? read_step<float>(tensor) : std::nullopt;
}

Step step_of_own_counter(const Checkpoint& checkpoint) {
  const ExtrasPtr& extras = checkpoint.traits().extras;
  const std::vector<OtherValue> values = extras ? extras->values() : std::vector<OtherValue>();
  for (const std::string_view name : step_names) {
    for (const Entry& entry : checkpoint.entries()) {
      const std::string_view path = variable_path(entry.name);
      const bool is_counter = path == name || (entry.role == Role::step && path != "save_counter");
      if (const Step step = is_counter ? step_in(entry.tensor) : std::nullopt) return step;
    }
    const auto value = std::ranges::find(values, name, &OtherValue::name);
    if (const Step step = value != values.end() ? step_in(value->json) : std::nullopt) return step;
  }
  return std::nullopt;
}

Step step_of_trainer(const Checkpoint& checkpoint) {
  const std::shared_ptr<const Path>& folder = checkpoint.traits().folder;
  if (!folder || !folder->child("trainer_state.json").is_file()) return std::nullopt;
  try {
    return Json::read_file(*folder->child("trainer_state.json").open()).at("global_step").integer();
  } catch (const Error& error) {
    // The tables are good without it.
    if (error.kind() == ErrorKind::io) throw;
    return std::nullopt;
  }
}

Step step_of_optimizers(const Checkpoint& checkpoint) {
  // torch has a counter for each weight, and in a store each read is a request.
  constexpr std::size_t most_counters = 32;
  std::vector<std::int64_t> steps;
  for (const Entry& entry : checkpoint.entries()) {
    if (entry.role != Role::optimizer && entry.role != Role::slot) continue;
    const std::string_view path =
        facts_of(entry).label.empty() ? variable_path(entry.name) : facts_of(entry).label;
    const std::string_view leaf = path.substr(path.find_last_of("./_") + 1);
    if (const Step step = is_among(leaf, step_names) ? step_in(entry.tensor) : std::nullopt)
      steps.push_back(*step);
    if (steps.size() == most_counters) break;
  }
  return !steps.empty() && std::ranges::count(steps, steps[0]) == std::ssize(steps) ? Step(steps[0])
                                                                                    : std::nullopt;
}

/// `model.ckpt-N` is from TensorFlow's Saver, and a folder `checkpoint-N` from the Trainer. Other
/// numbers, as in `ckpt-3` and `checkpoint_3.pt`, may count saves or epochs.
Step step_in_path(const Checkpoint& checkpoint) {
  if (checkpoint.find(std::string("save_counter").append(variable_suffix)) != nullptr)
    return std::nullopt;
  const std::string path = absolute_path_of(checkpoint);
  const std::string_view name = last_segment(path, '/');
  for (const std::string_view part :
       {name, parent_of(name, '.'), last_segment(parent_of(path, '/'), '/')}) {
    const auto [stem, digits] = split_trailing_number(part);
    const std::string_view word = stem.substr(0, stem.find_last_not_of("-_=") + 1);
    const bool is_step = stem.ends_with(".ckpt-") ||
                         (stem == "checkpoint-" && part != parent_of(name, '.')) ||
                         is_among(word.substr(word.find_last_of("-_.") + 1), step_names);
    if (is_step && !digits.empty()) return step_in(digits);
  }
  return std::nullopt;
}

}  // namespace

std::string absolute_path_of(const Checkpoint& checkpoint) {
  const std::string& path = checkpoint.traits().path;
  if (path.empty() || is_url(path)) return SplitUrl(path).shown;
  std::string absolute = std::filesystem::absolute(path).lexically_normal();
  if (absolute.size() > 1 && absolute.ends_with('/')) absolute.pop_back();
  return absolute;
}

std::optional<std::int64_t> training_step_of(const Checkpoint& checkpoint) {
  for (const auto find : {step_of_own_counter, step_of_trainer, step_of_optimizers, step_in_path}) {
    if (const Step step = find(checkpoint)) return step;
  }
  return std::nullopt;
}

}  // namespace tensorgraft::embeddings
