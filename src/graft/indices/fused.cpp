#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/text.h"
#include "checkpoint/settings.h"
#include "graft/globs.h"
#include "graft/indices/feature_list.h"
#include "graft/indices/indices.h"

namespace tensorgraft {
namespace {

namespace is = matching::is;

/// An LSTM has four gates.
constexpr std::int64_t most_fused_parts = 4;

std::vector<Block> equal_blocks(std::int64_t size, std::int64_t count) {
  std::vector<Block> blocks;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::string name = formatted("part{}", i + 1);
    blocks.push_back({name, name, size / count});
  }
  return blocks;
}

/// Into how many parts the outputs divide, if some layer reads units that change as one part does.
std::int64_t parts_that_are_read(const Plan& plan, std::int64_t from, std::int64_t to,
                                 std::int64_t count) {
  const bool fits = from % count == 0 && to % count == 0 &&
                    plan.axes().has(from / count, to / count, AxisUse::input);
  return fits ? count : 0;
}

/// How many parts its name says that a layer has. 0 when it is recurrent, and has 1, 3 or 4.
std::int64_t parts_by_name(const Plan& plan, const Entry& entry) {
  const matching::Layer* layer = plan.target_layers().layer_of(entry);
  const SettingsPtr& settings = plan.target.traits().settings;
  // These interleave their parts, so they grow at their end.
  if (layer == nullptr || contains(entry.name, "query_key_value") ||
      (settings && settings->model_type == "gpt_oss"))
    return 1;
  if (matching::all_of(layer->own_concepts, is::qkv) ||
      (contains(entry.name, "in_proj") && plan.target_layers().is(entry, is::attention)))
    return 3;
  if (matching::all_of(layer->own_concepts, is::gate | is::up) ||
      matching::all_of(layer->own_concepts, is::key | is::value))
    return 2;
  return plan.target_layers().is(entry, is::recurrent) || contains(entry.name, "_ih") ||
                 contains(entry.name, "/cell/")
             ? 0
             : 1;
}

}  // namespace

void move_fused_parts(Plan& plan) {
  if (!plan.has_other_shapes()) return;
  for (const auto& [sizes, axes] : plan.axes().groups()) {
    const auto [from, to] = sizes;
    if (from == to) continue;
    // The outputs of a gated unit are read at half their number, by a layer that nothing else
    // feeds.
    const bool is_gated = parts_that_are_read(plan, from, to, 2) > 0 &&
                          !plan.axes().are_made(from / 2, to / 2) &&
                          !plan.axes().has(from, to, AxisUse::input);
    Decisions unnamed;
    Decisions unequal;
    for (const PairedAxis& axis : axes) {
      if ((axis.use != AxisUse::output && axis.use != AxisUse::element) ||
          axis.decision->is_proven(axis.index))
        continue;
      const std::int64_t named = parts_by_name(plan, axis.target());
      std::int64_t count = named > 0 ? parts_that_are_read(plan, from, to, named) : 0;
      for (std::int64_t gates = most_fused_parts; named == 0 && count == 0 && gates > 0; --gates)
        count = parts_that_are_read(plan, from, to, gates);
      if (count > 1) {
        IndexMap map =
            IndexMap::of_blocks("fused part", equal_blocks(from, count), equal_blocks(to, count));
        map.fused_parts = count;
        axis.decision->move_axis(axis.index, std::make_shared<const IndexMap>(map), false);
      } else if (named > 1 && (axis.target().tensor.shape().size() <= 2 ||
                               !plan.axes().has(from, to, AxisUse::input))) {
        unequal.push_back(axis.decision);
      } else if (is_gated && !contains(axis.target().name, "gate_up")) {
        unnamed.push_back(axis.decision);
      }
    }
    if (!unnamed.empty()) {
      plan.doubts.push_back(
          {"indices",
           unnamed,
           "the next layer reads half as many units as these make, so they seem to be two fused "
           "layers",
           {{feature_flags_for(unnamed, plan, equal_blocks(from, 2), equal_blocks(to, 2)),
             "the model cuts their outputs into two halves"}},
           "the two layers alternate, unit by unit"});
    }
    if (!unequal.empty()) {
      plan.doubts.push_back({"indices",
                             unequal,
                             "these are several layers fused, whose sizes the files do not show. "
                             "--features GLOB OLD NEW takes them, as in q=8,k=4,v=4",
                             {},
                             "only the last part grew, or the parts alternate"});
    }
  }
}

}  // namespace tensorgraft
