#include "formats/runs.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/text_file.h"

namespace tensorgraft {
namespace {

constexpr auto step_words = std::to_array<std::string_view>(
    {"checkpoint", "ckpt", "step", "steps", "global_step", "iter", "iteration", "epoch"});
/// Those of the Trainer, of accelerate, and of verl, whose critic is a model too.
constexpr auto model_folders = std::to_array<std::string_view>(
    {"model", "pytorch_model", "pytorch_model_fsdp_0", "actor", "critic"});

/// Empty unless the name is that of a step.
std::optional<std::uint64_t> step_number_of(std::string_view name) {
  const auto [stem, digits] = split_trailing_number(name);
  const std::string_view word = stem.substr(0, stem.find_last_not_of("-_=.") + 1);
  return std::ranges::count(step_words, word) > 0 ? parse_unsigned(digits) : std::nullopt;
}

/// DeepSpeed's `latest` holds the name of a folder, and Megatron's file the number of one.
std::optional<Subfolder> step_named_as_latest(const Path& folder,
                                              std::span<const std::string> subfolders) {
  constexpr std::uint64_t longest = 1024;
  for (const char* name : {"latest", "latest_checkpointed_iteration.txt"}) {
    const Path file = folder.child(name);
    const SourcePtr source = file.is_file() ? file.open() : nullptr;
    if (source == nullptr || source->size() > longest) continue;
    const std::string text(trimmed(read_text(*source)));
    const auto named = std::ranges::find_if(subfolders, [&](const std::string& subfolder) {
      const std::optional<std::uint64_t> step = step_number_of(subfolder);
      return subfolder == text || (step && step == parse_unsigned(text));
    });
    if (named != subfolders.end())
      return Subfolder{folder.child(*named), formatted("which the file {} names", name)};
    throw not_found("it names the step {}, which is not in its folder", in_quotes(text))
        .with_hint(subfolders.empty() ? "" : "Give one of " + some_of(subfolders, 6))
        .in_file(file.text());
  }
  return std::nullopt;
}

Error unclear(std::span<const std::string> names) {
  return invalid_argument(
      "the directory does not say which of its folders is meant. Give the path of one: {}",
      some_of(names, 6));
}

}  // namespace

std::optional<Subfolder> subfolder_with_model(const Path& folder) {
  std::vector<std::string> subfolders = folder.list();
  std::erase_if(subfolders, [&](const std::string& name) {
    return name.starts_with('.') || !folder.child(name).is_directory();
  });
  std::ranges::sort(subfolders, natural_less);
  if (std::optional<Subfolder> latest = step_named_as_latest(folder, subfolders)) return latest;

  std::vector<std::string> steps;
  std::vector<std::string> models;
  std::map<std::string_view, const std::string*> newest;
  for (const std::string& name : subfolders) {
    if (std::ranges::count(model_folders, name) > 0) models.push_back(name);
    if (step_number_of(name)) {
      steps.push_back(name);
      newest[split_trailing_number(name).first] = &name;
    }
  }
  if (models.size() + newest.size() > 1) {
    steps.insert(steps.begin(), models.begin(), models.end());
    throw unclear(steps);
  }
  if (!models.empty()) return Subfolder{folder.child(models[0]), "which has the model"};
  if (newest.empty()) return std::nullopt;
  return Subfolder{
      folder.child(*newest.begin()->second),
      steps.size() == 1 ? "the only step" : formatted("the newest of {} steps", steps.size())};
}

bool is_trainer_state(std::string_view name) {
  constexpr std::array stems{"training_args.", "rng_state", "random_states", "scheduler",
                             "optimizer",      "scaler.",   "sampler",       "data.pt"};
  return std::ranges::any_of(stems, [&](std::string_view stem) { return name.starts_with(stem); });
}

}  // namespace tensorgraft
