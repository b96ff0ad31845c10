#include "formats/runs.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/text_file.h"
#include "formats/hub_cache.h"
#include "formats/orbax/orbax.h"

namespace tensorgraft {
namespace {

constexpr auto step_words = std::to_array<std::string_view>(
    {"checkpoint", "ckpt", "step", "steps", "global_step", "iter", "iteration", "epoch"});
/// The subfolders for the model of the Trainer, of accelerate, and of verl, whose critic is a model
/// too.
constexpr auto model_folders = std::to_array<std::string_view>(
    {"model", "pytorch_model", "pytorch_model_fsdp_0", "actor", "critic"});

bool is_step_stem(std::string_view stem) {
  return std::ranges::count(step_words, stem.substr(0, stem.find_last_not_of("-_=.") + 1)) > 0;
}

/// Empty unless the name is that of a step.
std::optional<std::uint64_t> step_number_of(std::string_view name) {
  const auto [stem, digits] = split_trailing_number(name);
  return is_step_stem(stem) ? parse_unsigned(digits) : std::nullopt;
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

std::string Subfolder::note() const {
  return formatted("opened {}, {}", printable(path.text()), reason);
}

std::optional<Subfolder> subfolder_with_model(const Path& folder) {
  std::vector<std::string> subfolders = folder.list();
  std::erase_if(subfolders, [&](const std::string& name) {
    return name.starts_with('.') || !folder.child(name).is_directory();
  });
  std::ranges::sort(subfolders, natural_less);
  if (std::ranges::count(subfolders, "snapshots") > 0) {
    if (std::optional<Subfolder> snapshot = hub_cache::snapshot_in(folder)) return snapshot;
  }
  if (std::optional<Subfolder> latest = step_named_as_latest(folder, subfolders)) return latest;

  std::vector<std::string> models;
  std::map<std::string_view, std::vector<std::string>> series;
  for (const std::string& name : subfolders) {
    const auto [stem, digits] = split_trailing_number(name);
    if (std::ranges::count(model_folders, name) > 0) {
      models.push_back(name);
    } else if (parse_unsigned(digits)) {
      series[stem].push_back(name);
    }
  }
  // Orbax names a step by its number alone, or after any prefix.
  std::erase_if(series, [&](const auto& one) {
    const auto& [stem, steps] = one;
    return !is_step_stem(stem) && !((stem.empty() || stem.ends_with('_')) &&
                                    orbax::is_checkpoint(folder.child(steps.back())));
  });
  if (models.size() + series.size() > 1) {
    for (const auto& [stem, steps] : series)
      models.insert(models.end(), steps.begin(), steps.end());
    throw unclear(models);
  }
  if (!models.empty()) return Subfolder{folder.child(models[0]), "which has the model"};
  if (series.empty()) return std::nullopt;
  const std::vector<std::string>& steps = series.begin()->second;
  return Subfolder{folder.child(steps.back()), newest_of(steps.size())};
}

std::vector<std::string> steps_named_in(const Path& folder, std::string_view extension) {
  std::multimap<double, std::string> by_step;
  std::set<std::string> stems;
  for (const std::string& name : folder.list()) {
    const std::string bare(name, 0,
                           name.size() - (name.ends_with(extension) ? extension.size() : 0));
    const std::string stem = bare.substr(0, bare.find_first_of("0123456789"));
    // A step may be a fraction.
    const std::optional<double> step = parse_real(bare.substr(stem.size()));
    if (!step || !is_step_stem(stem)) continue;
    by_step.emplace(*step, name);
    stems.insert(stem);
  }
  std::vector<std::string> steps;
  for (const auto& [step, name] : by_step) steps.push_back(name);
  return stems.size() == 1 ? steps : std::vector<std::string>();
}

std::string newest_of(std::size_t steps) {
  return steps == 1 ? "the only step" : formatted("the newest of {} steps", steps);
}

bool is_trainer_state(std::string_view name) {
  constexpr std::array stems{"training_args.", "rng_state", "random_states", "scheduler",
                             "optimizer",      "scaler.",   "sampler",       "data.pt"};
  return std::ranges::any_of(stems, [&](std::string_view stem) { return name.starts_with(stem); });
}

}  // namespace tensorgraft
