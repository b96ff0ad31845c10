#include <algorithm>
#include <functional>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "graft/indices/concatenation.h"
#include "graft/indices/feature_list.h"
#include "graft/indices/indices.h"
#include "graft/selection.h"

namespace tensorgraft {
namespace {

IndexMapPtr feature_map(std::span<const Block> from, std::span<const Block> to) {
  return std::make_shared<const IndexMap>(IndexMap::of_blocks("feature", from, to));
}

Decisions decisions_of(std::span<const PairedAxis> axes) {
  Decisions decisions;
  for (const PairedAxis& axis : axes) {
    if (decisions.empty() || decisions.back() != axis.decision) decisions.push_back(axis.decision);
  }
  return decisions;
}

/// A layer norm gives other values once its set of features changes, so its axis stays unproven.
void move_reader(const Plan& plan, Decision& decision, std::size_t axis, const IndexMapPtr& map) {
  const bool is_permutation = map->kept() == map->from_size() && map->kept() == map->to_size();
  decision.move_axis(axis, map,
                     is_permutation || !plan.target_layers().is_layer_norm(*decision.target));
}

/// The norms and cross layers on the concatenation that the layers `reading` read. Any other layer
/// may read the same features in another order. Beside one, it is not known which of the two a norm
/// serves, so that waits for its own flag too.
void move_followers(const Plan& plan, const Readers& readers,
                    const std::set<const matching::Layer*>& reading, const IndexMapPtr& map) {
  const bool resizes = map->from_size() != map->to_size();
  const auto is_named = [&](const PairedAxis& axis) {
    return reading.contains(plan.target_layers().layer_of(axis.target()));
  };
  const auto is_other_reader = [&](const PairedAxis& axis) {
    // A cross layer has the features on both of its axes.
    const auto count = std::ranges::count(readers.sure, axis.decision, &PairedAxis::decision);
    return axis.use == AxisUse::input && !is_named(axis) &&
           (count == 1 || (count == 0 && axis.decision->is_proven(axis.index)));
  };
  const bool is_only_reader =
      !resizes ||
      std::ranges::none_of(plan.axes().with(map->from_size(), map->to_size()), is_other_reader);
  for (const PairedAxis& axis : readers.sure) {
    const bool follows =
        (is_only_reader || is_named(axis)) && (resizes || axis.use != AxisUse::input);
    if (follows && !axis.decision->is_proven(axis.index))
      move_reader(plan, *axis.decision, axis.index, map);
  }
}

void move_by_lists(Plan& plan, const FeatureChange& change) {
  require_matches(plan.target, {&change.glob, 1}, "--features");
  const Layers old_layers(plan.unedited);
  const IndexMapPtr map = feature_map(
      parse_features(change.old_list, feature_tables_of(plan.unedited, old_layers), "source"),
      parse_features(change.new_list, feature_tables_of(plan.target, plan.target_layers()),
                     "target"));
  if (map->kept() == 0) throw invalid_argument("--features: the two lists have no name in common");
  const std::span<const PairedAxis> axes = plan.axes().with(map->from_size(), map->to_size());
  const Readers readers = readers_of(plan, map->from_size(), map->to_size());
  const auto is_selected = [&](const PairedAxis& axis) {
    return selecting({&change.glob, 1}, plan.target, axis.target()) != nullptr;
  };
  if (std::ranges::none_of(axes, is_selected)) {
    // Tensors without a source are the plan's to explain, as by a prefix that the source has.
    if (std::ranges::none_of(plan.weights, [&](const Decision* weight) {
          return selecting({&change.glob, 1}, plan.target, *weight->target) != nullptr;
        }))
      return;
    throw invalid_argument(
        "--features: the lists add up to {} and {}, but no tensor that {} matches has an axis of "
        "those sizes",
        map->from_size(), map->to_size(), shell_word(change.glob));
  }
  // A layer that is as wide as its input has the features on its input alone.
  const Layers& layers = plan.target_layers();
  std::set<const matching::Layer*> reading;
  for (const PairedAxis& axis : axes) {
    if (axis.use == AxisUse::input && is_selected(axis))
      reading.insert(layers.layer_of(axis.target()));
  }
  for (const PairedAxis& axis : axes) {
    const bool is_output =
        axis.use != AxisUse::input && reading.contains(layers.layer_of(axis.target()));
    if (is_selected(axis) && !is_output) axis.decision->move_axis(axis.index, map);
  }
  if (!reading.empty()) move_followers(plan, readers, reading, map);
}

void doubt_order(Plan& plan, std::span<const PairedAxis> axes, const Concatenation& likely,
                 std::string message) {
  const Decisions decisions = decisions_of(axes);
  Doubt doubt{"features",
              decisions,
              std::move(message),
              {},
              "each input that they had is where it was",
              !likely.is_order_known};
  if (width_of(likely.from) == axes[0].from() && width_of(likely.to) == axes[0].to()) {
    doubt.options.push_back({feature_flags_for(decisions, plan, likely.from, likely.to),
                             "these read the features in this order; otherwise put each list in "
                             "the order of the code"});
  }
  doubt.is_closed_by_resize &= axes[0].from() != axes[0].to();
  plan.doubts.push_back(std::move(doubt));
}

/// Adds to `seen` each weight that the graphs have moved or put in doubt.
void move_graph_features(Plan& plan, std::set<const Decision*>& seen) {
  // The axes of one concatenation have the same features.
  std::vector<std::pair<Concatenation, std::vector<PairedAxis>>> unsure;
  for (Decision* weight : plan.weights) {
    if ((!weight->target->facts && !weight->source->facts) || !weight->has_paired_axes()) continue;
    for (std::size_t axis = 0; axis < weight->from().shape().size(); ++axis) {
      const auto found =
          weight->is_proven(axis) ? std::nullopt : concatenation_in_graphs(plan, *weight, axis);
      if (!found) continue;
      seen.insert(weight);
      if (found->is_order_known) {
        move_reader(plan, *weight, axis, feature_map(found->from, found->to));
        continue;
      }
      const auto has_same_blocks = [&](const auto& group) {
        return group.first.from == found->from && group.first.to == found->to;
      };
      auto group = std::ranges::find_if(unsure, has_same_blocks);
      if (group == unsure.end()) group = unsure.insert(group, {*found, {}});
      group->second.push_back({weight, axis, AxisUse::input});
    }
  }
  for (const auto& [likely, axes] : unsure)
    doubt_order(plan, axes, likely,
                "these read a concatenation whose inputs differ, and the graphs do not show which "
                "are the same");
}

/// Whether a graph on one side has the tables in another order than their names suggest.
bool is_contradicted(const Concatenation& change, const PairedAxis& axis) {
  const auto differs = [](std::span<const Feature> features, std::span<const Block> blocks) {
    return !features.empty() && !std::ranges::is_sorted(features, {}, &Feature::variable) &&
           !blocks.empty();
  };
  return differs(axis_of(axis.decision->unresized_source(), axis.index).features, change.from) ||
         differs(axis_of(axis.target(), axis.index).features, change.to);
}

/// The axes that may hold only some of the tables, or raw features too.
std::vector<PairedAxis> partial_readers(const Plan& plan, const Concatenation& change) {
  const IndexMap map = IndexMap::of_blocks("", change.from, change.to);
  const bool may_keep_size = map.new_blocks.empty() == map.dropped_blocks.empty() &&
                             (!map.new_blocks.empty() || map.from_size() == map.to_size());
  const std::int64_t narrowest = std::ranges::min(change.from, {}, &Block::width).width;
  std::vector<PairedAxis> found;
  for (const auto& [sizes, axes] : plan.axes().groups()) {
    const auto [from, to] = sizes;
    const bool may_read = from == to ? may_keep_size && from > narrowest
                                     : to - from == map.to_size() - map.from_size();
    if (!may_read || (from == to && plan.axes().are_made(from, to))) continue;
    const Readers readers = readers_of(plan, from, to);
    for (const PairedAxis& axis : readers.sure.empty() ? readers.unsure : readers.sure) {
      const bool is_norm = axis.use == AxisUse::element && from != to &&
                           !plan.target_layers().is_layer_norm(axis.target());
      if (is_norm || (axis.use == AxisUse::input && axis.target().tensor.shape().size() == 2))
        found.push_back(axis);
    }
  }
  return found;
}

void move_table_features(Plan& plan, Concatenation change, const std::set<const Decision*>& seen) {
  const std::int64_t from = width_of(change.from);
  const std::int64_t to = width_of(change.to);
  const auto is_seen = [&](const PairedAxis& axis) { return seen.contains(axis.decision); };
  Readers readers = readers_of(plan, from, to);
  const auto is_settled = [](const PairedAxis& axis) {
    return axis.use == AxisUse::input && axis.decision->is_proven(axis.index);
  };
  const bool has_settled_reader = std::ranges::any_of(plan.axes().with(from, to), is_settled);
  const bool has_reader = !readers.sure.empty() || !readers.unsure.empty();
  std::erase_if(readers.sure, is_seen);
  std::erase_if(readers.unsure, is_seen);
  if (change.is_order_known &&
      std::ranges::none_of(readers.sure, std::bind_front(is_contradicted, change))) {
    const IndexMapPtr map = feature_map(change.from, change.to);
    for (const PairedAxis& axis : readers.sure) move_reader(plan, *axis.decision, axis.index, map);
  } else if (!readers.sure.empty() && !(has_settled_reader && plan.axes().are_made(from, to))) {
    change.is_order_known = false;
    doubt_order(plan, readers.sure, change,
                "these read a concatenation of tables that have changed, and only the model's code "
                "knows its order");
  }
  if (!readers.unsure.empty() && !has_settled_reader)
    doubt_order(plan, readers.unsure, change,
                "the tables have changed, and each of these may read their concatenation or a "
                "layer that is as wide");
  if (has_settled_reader || change.may_be_layers || has_reader) return;

  std::vector<PairedAxis> partial = partial_readers(plan, change);
  std::erase_if(partial, is_seen);
  for (const auto& axes :
       group_by(partial, [](const PairedAxis& axis) { return std::to_string(axis.from()); })) {
    Concatenation likely = change;
    const Block rest{"", "other", axes[0].from() - from};
    if (rest.width > 0) {
      likely.from.push_back(rest);
      likely.to.push_back(rest);
    }
    doubt_order(
        plan, axes, likely,
        "the tables have changed, and these seem to read a concatenation of some of them, or of "
        "other inputs too. --features GLOB OLD NEW takes its blocks, as in age=4,price=1");
  }
}

}  // namespace

void move_listed_features(Plan& plan, const GraftOptions& options) {
  for (const FeatureChange& change : options.features) move_by_lists(plan, change);
}

void move_features(Plan& plan) {
  std::set<const Decision*> seen;
  move_graph_features(plan, seen);
  // Where the graphs have placed every table, their names and sizes have nothing to add.
  std::set<std::string_view> placed;
  for (const Decision* reader : seen) {
    for (const Axis& axis : facts_of(reader->unresized_source()).axes) {
      for (const Feature& feature : axis.features) placed.insert(feature.variable);
    }
  }
  for (Concatenation& change : changed_tables(plan)) {
    if (!std::ranges::all_of(change.from,
                             [&](const Block& table) { return placed.contains(table.key); }))
      move_table_features(plan, std::move(change), seen);
  }
}

}  // namespace tensorgraft
