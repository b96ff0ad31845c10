#include "graft/resume/training_run.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/extras.h"

namespace tensorgraft {
namespace {

constexpr const char* how_to_save =
    "Save it as {'model': model.state_dict(), 'optimizer': optimizer.state_dict()}. A distributed "
    "checkpoint resumes only into another, so convert it to a .pt file for any other use";

}  // namespace

std::optional<TrainingState> training_state_of(const Checkpoint& checkpoint) {
  const ExtrasPtr& extras = checkpoint.traits().extras;
  return extras ? extras->training_state(checkpoint) : TrainingState();
}

bool has_positional_optimizer(const Checkpoint& checkpoint) {
  const std::optional<TrainingState> state = training_state_of(checkpoint);
  return state &&
         std::ranges::count(state->items, TrainingItem::Kind::optimizer, &TrainingItem::kind) > 0;
}

TrainingRun::TrainingRun(const Checkpoint& opened, TrainingState training, std::string_view side)
    : checkpoint(opened), state(std::move(training)) {
  if (count(TrainingItem::Kind::optimizer) == 0) {
    throw invalid_argument("--resume finds no optimizer beside the model in the {}. {}", side,
                           how_to_save)
        .in_file(checkpoint.traits().path);
  }
  if (state.is_edited)
    throw invalid_argument("--resume needs the {} as it was opened. Give the edits to graft", side);
}

std::ptrdiff_t TrainingRun::count(TrainingItem::Kind kind) const {
  return std::ranges::count(state.items, kind, &TrainingItem::kind);
}

std::optional<std::size_t> TrainingRun::counterpart(const TrainingItem& item,
                                                    const TrainingRun& other) const {
  const auto& items = state.items;
  const auto same = std::ranges::find(items, item.name, &TrainingItem::name);
  if (same != items.end() && same->kind == item.kind) return same - items.begin();
  if (item.kind == TrainingItem::Kind::other || count(item.kind) != 1 ||
      other.count(item.kind) != 1)
    return std::nullopt;
  return std::ranges::find(items, item.kind, &TrainingItem::kind) - items.begin();
}

std::optional<bool> is_nonzero(const OptimizerState::Group& group, std::string_view setting) {
  const auto found = group.find(setting);
  const std::optional<double> number = found != group.end() ? found->second : std::nullopt;
  return number ? std::optional(*number != 0) : std::nullopt;
}

void require_same_kind(const OptimizerState& from, const OptimizerState& to) {
  if (from.groups.size() != to.groups.size()) {
    throw invalid_argument(
        "--resume needs the same parameter groups, but {} has {} in the source and {} in the "
        "target",
        in_quotes(to.name), from.groups.size(), to.groups.size());
  }
  if (from.groups.empty()) return;
  for (const std::string_view setting : optimizer_kind_settings) {
    if (from.groups[0].contains(setting) == to.groups[0].contains(setting)) continue;
    throw invalid_argument(
        "--resume needs the same kind of optimizer, but {} has the setting {} on one side only",
        in_quotes(to.name), in_quotes(setting));
  }
  // Adam and AdamW have the same settings, and differ in this one's value.
  constexpr const char* decoupled = "decoupled_weight_decay";
  const std::optional<bool> before = is_nonzero(from.groups[0], decoupled);
  const std::optional<bool> after = is_nonzero(to.groups[0], decoupled);
  if (before && after && before != after) {
    throw invalid_argument("--resume needs the same kind of optimizer, but {} differs in {}",
                           in_quotes(to.name), in_quotes(decoupled));
  }
}

}  // namespace tensorgraft
