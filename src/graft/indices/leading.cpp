// The axes on which keeping the leading indices is known to be wrong.

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/settings.h"
#include "graft/globs.h"
#include "graft/indices/indices.h"
#include "graft/shard_names.h"
#include "match/layout/positions.h"
#include "match/rules/rules.h"
#include "tensor/impl.h"

namespace tensorgraft {
namespace {

namespace is = matching::is;

struct Obstacle {
  const char* message;
  const char* when_accepted;
  const char* kind = "indices";
};

constexpr Obstacle hashed{
    "these are hashed into another number of buckets, so no row keeps its ids",
    "the old ids still hash to their old rows"};
constexpr Obstacle unknown_buckets{
    "these end in buckets for unknown tokens, which move as the vocabulary grows. --vocab GLOB OLD "
    "NEW moves tokens and buckets",
    "the buckets may shift"};
constexpr Obstacle grid{
    "these have a row for each place in a grid, so the rows of a grid of another size lie "
    "elsewhere",
    "the rows are positions in a sequence"};
constexpr Obstacle slots{
    "these zero-collision tables lose slots or lie on several ranks, so their ids would point to "
    "other rows",
    "the ids that remain point to rows that remain"};

constexpr Obstacle shard{
    "the source is named as one rank's shard, and these are a fraction of the target's size",
    "the source is a whole model, which grew", "piece"};

bool is_hashed(const PairedAxis& axis) {
  const Axis& from = axis_of(axis.decision->unresized_source(), 0);
  const Axis& to = axis_of(axis.target(), 0);
  if (from.has_ids() || to.has_ids())
    return from.kind == Axis::Kind::hashed_ids || to.kind == Axis::Kind::hashed_ids;
  // TensorFlow names a crossed column `a_X_b`.
  const std::string& label = facts_of(axis.target()).label;
  const std::string name = lowercase(axis.target().name + label);
  return axis.use == AxisUse::rows && ((contains(name, "hash") && !contains(name, "hashtag")) ||
                                       contains(axis.target().name, "_X_"));
}

/// A grid may follow a few tokens, such as a class token.
bool is_grid(const Plan& plan, const PairedAxis& axis) {
  const auto is_square = [](std::int64_t count) {
    const std::int64_t side =
        std::llround(std::sqrt(static_cast<double>(std::max<std::int64_t>(count, 0))));
    return side > 1 && side * side == count;
  };
  const Layers& layers = plan.target_layers();
  if (axis.use != AxisUse::rows || !layers.is(axis.target(), is::position)) return false;
  const auto takes_patches = [&](const Decision* weight) {
    return weight->target->tensor.shape().size() > 3 ? !layers.is_buffer(*weight->target)
                                                     : layers.is(*weight->target, is::stem);
  };
  const bool has_square_sizes = std::ranges::any_of(std::array{0, 1, 2, 3, 5}, [&](int tokens) {
    return is_square(axis.from() - tokens) && is_square(axis.to() - tokens);
  });
  const bool is_image =
      layers.is(axis.target(), is::vision) || axis.target().tensor.shape().size() > 3;
  const SettingsPtr& from = plan.source.traits().settings;
  const SettingsPtr& to = plan.target.traits().settings;
  const bool has_other_grid = from && to && from->patch_grid != to->patch_grid;
  return is_image || ((has_square_sizes || has_other_grid) && !layers.is(axis.target(), is::text) &&
                      std::ranges::any_of(plan.weights, takes_patches));
}

/// TorchRec lists where each rank's slots start, and then -1.
bool lies_on_several_ranks(const Checkpoint& checkpoint, const Entry& ids) {
  const Entry* starts =
      checkpoint.find(child_of(parent_of(ids.name, '.'), "_output_segments_tensor", '.'));
  if (starts == nullptr || !starts->tensor.has_values() || starts->tensor.dtype() != DType::int64 ||
      starts->tensor.shape().size() != 1 || starts->tensor.elements() < 3) {
    return false;
  }
  std::int64_t third = 0;
  starts->tensor.read({{2}, {1}}, std::as_writable_bytes(std::span(&third, 1)));
  return third > 0;
}

const Obstacle* obstacle_to(const Plan& plan, const PairedAxis& axis) {
  const bool is_fraction = axis.from() > 0 && axis.to() >= (2 * axis.from()) - 1;
  // A piece that its file marks as one has a check of its own.
  if (is_fraction && !facts_of(*axis.decision->source).is_piece &&
      is_named_as_one_shard(plan.source))
    return &shard;
  if (axis.index == 0 && is_hashed(axis)) return &hashed;
  if (axis.decision->map_of(axis.index) == nullptr &&
      axis_of(axis.decision->unresized_source(), axis.index).unknown_buckets > 0)
    return &unknown_buckets;
  if (is_grid(plan, axis)) return &grid;
  const bool has_slots = contains(axis.target().name, "_mch_");
  return has_slots && (axis.to() < axis.from() ||
                       lies_on_several_ranks(plan.source, *axis.decision->source) ||
                       lies_on_several_ranks(plan.target, axis.target()))
             ? &slots
             : nullptr;
}

/// Empty unless each of the tables has a grid that the settings or the shapes show.
std::vector<Choice::Option> interpolation_options(const Plan& plan, const Decisions& tables) {
  std::vector<matching::EntryStep> steps;
  for (const Decision* table : tables) {
    auto step =
        matching::stated_interpolation(plan.source, *table->source, plan.target, *table->target);
    if (!step) step = matching::likely_interpolation(*table->source, *table->target);
    if (!step) return {};
    steps.emplace_back(table->source, *step);
  }
  return {{flags_of(matching::edits_for(plan.source, steps)),
           "the rows are the cells of these grids, row by row, as for images of another size"}};
}

}  // namespace

void doubt_leading_indices(Plan& plan) {
  if (!plan.has_other_shapes()) return;
  std::map<std::string_view, Doubt> doubts;
  for (const auto& [sizes, axes] : plan.axes().groups()) {
    if (sizes.first == sizes.second) continue;
    for (const PairedAxis& axis : axes) {
      const Obstacle* obstacle =
          axis.decision->is_proven(axis.index) ? nullptr : obstacle_to(plan, axis);
      if (obstacle == nullptr) continue;
      const Doubt first{obstacle->kind, {}, obstacle->message, {}, obstacle->when_accepted};
      doubts.try_emplace(obstacle->message, first).first->second.decisions.push_back(axis.decision);
    }
  }
  for (auto& [message, doubt] : doubts) {
    if (message == grid.message) doubt.options = interpolation_options(plan, doubt.decisions);
    plan.doubts.push_back(std::move(doubt));
  }
}

}  // namespace tensorgraft
