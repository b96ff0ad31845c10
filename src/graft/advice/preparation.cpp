#include "graft/advice/preparation.h"

#include <algorithm>
#include <array>

#include "audit/auditor.h"
#include "base/format.h"
#include "checkpoint/outline.h"
#include "checkpoint/scales.h"
#include "edit/adapters/adapter.h"
#include "graft/globs.h"
#include "match/inference.h"

namespace tensorgraft {
namespace {

bool is_quantized(const Checkpoint& checkpoint) {
  return !quantized_names(checkpoint.entries()).empty();
}

/// The error of the edits, if they have one.
std::optional<std::string> error_of(const Checkpoint& source, std::span<const Edit> edits) {
  try {
    apply_edits(source, edits);
    return std::nullopt;
  } catch (const Error& error) {
    return error.cause();
  }
}

std::vector<Edit> fold_with_alpha(std::vector<Edit> edits, std::int64_t alpha) {
  edits.push_back({"lora-alpha", {std::to_string(alpha)}});
  edits.push_back({"fold"});
  return edits;
}

Choice choice_of_alpha(const Checkpoint& source) {
  const std::int64_t rank = Adapter(source.entries()).updates.at(0).down.shape()[0];
  Choice choice{
      {},
      "the source has an unmerged adapter, and no adapter_config.json beside it. What was "
      "the run's lora_alpha? Give any other in the same way",
      {}};
  for (const std::int64_t alpha : {rank, 2 * rank}) {
    choice.options.push_back({flags_of(fold_with_alpha({}, alpha)),
                              formatted("it was {}, without use_rslora or alpha_pattern", alpha)});
  }
  choice.options.push_back({{accept_flag("companion")}, "you want the base model without it"});
  return choice;
}

}  // namespace

Preparation::Preparation(const Checkpoint& source, const Checkpoint& target,
                         const GraftOptions& options) {
  // The user has asked for the stored values alone.
  if (std::ranges::count(options.accept, "companion") > 0) return;
  const auto attempt = [&](Edit edit) {
    edits.push_back(std::move(edit));
    const std::optional<std::string> error = error_of(source, edits);
    if (!error) return true;
    obstacles.push_back("the source's weights are not plain, and this fails: " + *error);
    edits.pop_back();
    return false;
  };
  if (is_quantized(source) && !is_quantized(target)) {
    const std::optional<DType> dtype = Outline(target.entries()).dtype;
    if (dtype && info(*dtype).cell_bytes > 1)
      attempt({"dequantize", {std::string(name_of(*dtype))}});
  }
  if (!matching::needs_fold(source, target) || attempt({"fold"}) ||
      error_of(source, fold_with_alpha(edits, 1)))
    return;
  obstacles.pop_back();
  choice = choice_of_alpha(source);
}

}  // namespace tensorgraft
