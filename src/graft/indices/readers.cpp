#include <algorithm>

#include "base/names.h"
#include "base/text.h"
#include "graft/indices/concatenation.h"
#include "match/model/numbered.h"

namespace tensorgraft {
namespace {

/// Whether the names say that `later` comes after `earlier` in one stack: `dnn/layer_1` after
/// `dnn/layer_0`, or `mlp.2` after `mlp.0`. `dense_1` may as well run beside `dense`.
bool follows_in_stack(std::string_view earlier, std::string_view later) {
  const auto [stem, number] = split_trailing_number(later);
  const std::string_view word = leaf_of(stem);
  const bool is_stack = (word.empty() && !stem.ends_with("_operations/")) ||
                        contains(word, "layer") || contains(word, "hidden") ||
                        word.starts_with("fc");
  return is_stack && !number.empty() && split_trailing_number(earlier).first == stem &&
         natural_less(earlier, later);
}

}  // namespace

Readers readers_of(const Plan& plan, std::int64_t from, std::int64_t to) {
  const Layers& layers = plan.target_layers();
  const std::span<const PairedAxis> axes = plan.axes().with(from, to);
  // A cross layer multiplies its outputs with the concatenation, unit by unit.
  const auto is_cross = [&](const PairedAxis& axis) {
    return contains(lowercase(layers.path_of(axis.target())), "cross");
  };
  std::vector<std::string_view> hidden;
  for (const PairedAxis& axis : axes) {
    if (axis.makes_units() && !is_cross(axis)) hidden.push_back(layers.path_of(axis.target()));
  }
  const auto heads = std::ranges::count_if(plan.weights, [&](const Decision* weight) {
    return layers.is_matrix(*weight->target) && layers.is(*weight->target, matching::is::head);
  });

  Readers readers;
  std::size_t first_layers = 0;
  for (const PairedAxis& axis : axes) {
    const Entry& target = axis.target();
    const std::string_view path = layers.path_of(target);
    if (axis.decision->is_proven(axis.index) || axis.use == AxisUse::rows ||
        axis.use == AxisUse::width)
      continue;
    const auto holds = [&](std::string_view maker) {
      return maker == path || below(path, maker, plan.target.traits().separator);
    };
    const auto feeds = [&](std::string_view maker) { return follows_in_stack(maker, path); };
    const bool is_made = axis.use == AxisUse::output ||
                         (axis.use == AxisUse::element && std::ranges::any_of(hidden, holds));
    const bool is_fed = std::ranges::any_of(hidden, feeds) ||
                        (!hidden.empty() && heads == 1 && layers.is(target, matching::is::head));
    if (!is_cross(axis) && (is_made || is_fed)) continue;
    readers.sure.push_back(axis);
    if (!is_cross(axis)) first_layers += axis.use == AxisUse::input ? 1 : 2;
  }
  if (!has_use(readers.sure, AxisUse::input)) return {};
  if (!hidden.empty() && first_layers > 1) std::swap(readers.sure, readers.unsure);
  return readers;
}

}  // namespace tensorgraft
