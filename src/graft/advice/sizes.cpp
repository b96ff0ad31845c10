#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "graft/advice/advice.h"
#include "graft/indices/feature_list.h"
#include "match/model/numbered.h"
#include "tensor/impl.h"

namespace tensorgraft {
namespace {

using Sizes = PairedAxes::Sizes;

/// Why keeping the leading indices may be wrong. A later one is graver.
enum class Risk : std::uint8_t { none, outputs, inputs, units, rows };

/// Works out which changes of size are plain growth: a table with more rows, or more units between
/// two layers.
class Growth {
 public:
  Growth(const Plan& plan, const Inference& inference)
      : plan_(plan), layers_(plan.target_layers()), inference_(inference) {
    for (const auto& [sizes, axes] : plan.axes().groups()) {
      if (sizes.first == sizes.second) continue;
      for (const PairedAxis& axis : axes) {
        // The parts of a fused layer change as the units that are read.
        const IndexMap* map = axis.decision->map_of(axis.index);
        const std::int64_t parts = map != nullptr ? map->fused_parts : 1;
        dimensions_[{sizes.first / parts, sizes.second / parts}].push_back(axis);
      }
    }
    for (const Entry* entry : plan.unplaced) spare_shapes_.insert(entry->tensor.shape());
    for (const Decision* decision : plan.listed) {
      if (decision->is_unsettled() && layers_.is_table(*decision->target) &&
          leader_of(*decision->target).empty())
        wanted_shapes_.emplace(decision->target->tensor.shape(), decision->target);
    }
    for (const Decision* weight : plan.weights) {
      if (weight->cause == Cause::shape) spare_shapes_.insert(weight->from().shape());
      has_other_vocabulary_ |= facts_of(*weight->target).length_is_data && !weight->takes_length &&
                               !weight->takes_source();
    }
    for (const Doubt& doubt : plan.doubts) {
      if (doubt.kind == "features") asked_.insert(doubt.decisions.begin(), doubt.decisions.end());
    }
    for (const auto& [sizes, axes] : dimensions_) {
      for (const PairedAxis& axis : axes) raise(*axis.decision, risk_of(axis, axes));
    }
    // Units are as doubtful as any layer that makes or reads them.
    for (bool spreads = true; std::exchange(spreads, false);) {
      for (const auto& [sizes, axes] : dimensions_) spreads |= spread_risk(axes);
    }
  }

  Risk risk_of(const Decision& decision) const {
    const auto found = risks_.find(&decision);
    return found != risks_.end() ? found->second : Risk::none;
  }

 private:
  void raise(const Decision& decision, Risk risk) {
    if (risk > risk_of(decision)) risks_[&decision] = risk;
  }

  Risk risk_of(const PairedAxis& axis, std::span<const PairedAxis> dimension) const {
    const Entry& target = axis.target();
    const bool grows = axis.to() > axis.from() && axis.from() > 0;
    if (axis.decision->is_proven(axis.index) ||
        (axis.use == AxisUse::input && asked_.contains(axis.decision)))
      return Risk::none;
    if (axis.use == AxisUse::rows)
      return grows && keeps_its_ids(target) && !is_wanted_elsewhere(*axis.decision) ? Risk::none
                                                                                    : Risk::rows;
    // An output layer or a bias may have an index for each row of a table.
    if (has_use(dimension, AxisUse::rows) && !has_use(dimension, AxisUse::input) &&
        axis.use != AxisUse::width)
      return grows ? Risk::none : Risk::rows;
    const matching::Layer* layer = layers_.layer_of(target);
    const bool has_heads = layers_.is(target, matching::is::attention) &&
                           !layers_.is(target, matching::is::feed_forward);
    if (layers_.is_layer_norm(target) || has_heads ||
        (layer != nullptr && layer->is_bare && target.tensor.shape().size() > 2 && axis.index == 0))
      return Risk::units;
    const auto feeds = [&](const PairedAxis& other) {
      return other.makes_units() && (axis.use != AxisUse::input || other.decision != axis.decision);
    };
    if (std::ranges::none_of(dimension, feeds))
      return axis.use == AxisUse::input ? Risk::inputs : Risk::outputs;
    const bool is_read = has_use(dimension, AxisUse::input) ||
                         !has_use(dimension, AxisUse::output) || is_concatenated(dimension);
    if (!is_read) return Risk::outputs;
    return grows ? Risk::none : Risk::units;
  }

  bool keeps_its_ids(const Entry& table) const {
    const std::string name = lowercase(shown_name(table));
    return !spare_shapes_.contains(table.tensor.shape()) &&
           inference_.candidates_for(table).empty() && !has_other_vocabulary_ &&
           axis_of(table, 0).kind != Axis::Kind::intervals && !contains(name, "bucketized") &&
           !contains(name, "relative") && !contains(name, "rel_") && !contains(name, "distance");
  }

  /// Whether another table of its list has the shape that it had, so that it may have moved there.
  bool is_wanted_elsewhere(const Decision& table) const {
    const auto [first, last] = wanted_shapes_.equal_range(table.from().shape());
    return std::any_of(first, last, [&](const auto& wanted) {
      return matching::hash_without_numbers(wanted.second->name) ==
             matching::hash_without_numbers(table.target->name);
    });
  }

  /// Whether a graph shows that a layer's outputs are one block of a concatenation.
  bool is_concatenated(std::span<const PairedAxis> dimension) const {
    const auto is_output = [&](const Feature& feature) {
      return std::ranges::any_of(dimension, [&](const PairedAxis& axis) {
        return axis.use == AxisUse::output && axis.target().name == feature.variable;
      });
    };
    return std::ranges::any_of(plan_.weights, [&](const Decision* reader) {
      return reader->is_proven(0) &&
             std::ranges::any_of(axis_of(*reader->target, 0).features, is_output);
    });
  }

  bool spread_risk(std::span<const PairedAxis> dimension) {
    Risk worst = Risk::none;
    // Two tables may have equal sizes by chance.
    const bool has_layers =
        has_use(dimension, AxisUse::input) || has_use(dimension, AxisUse::output);
    for (const PairedAxis& axis : dimension) {
      if (has_layers && !axis.decision->is_proven(axis.index))
        worst = std::max(worst, risk_of(*axis.decision));
    }
    bool changes = false;
    for (const PairedAxis& axis : dimension) {
      if (worst == Risk::none || risk_of(*axis.decision) != Risk::none ||
          axis.decision->is_proven(axis.index))
        continue;
      raise(*axis.decision, worst);
      changes = true;
    }
    return changes;
  }

  const Plan& plan_;
  const Layers& layers_;
  const Inference& inference_;
  std::map<Sizes, std::vector<PairedAxis>> dimensions_;
  std::map<const Decision*, Risk> risks_;
  /// The layers whose inputs have a question of their own.
  std::set<const Decision*> asked_;
  /// A table that has the wanted shape may be the true source.
  std::set<Shape> spare_shapes_;
  std::multimap<Shape, const Entry*> wanted_shapes_;
  bool has_other_vocabulary_ = false;
};

/// Takes the misfits that a doubt is about, and offers its options.
void offer_doubt(const Plan& plan, const Doubt& doubt, Decisions& misfits, Counsel& counsel) {
  const std::set<const Decision*> doubted(doubt.decisions.begin(), doubt.decisions.end());
  const auto own = std::ranges::stable_partition(
      misfits, [&](const Decision* one) { return !doubted.contains(one); });
  const Decisions group(own.begin(), own.end());
  misfits.erase(own.begin(), own.end());
  if (group.empty()) return;
  Choice choice{target_names(group), doubt.message, doubt.options};
  const Choice::Option excluding = exclusion(plan, group, "they may start afresh");
  if (std::ranges::count(choice.options, excluding.flags, &Choice::Option::flags) == 0)
    choice.options.push_back(excluding);
  choice.options.push_back(
      {flags_for("--resize", group, plan) +
           (doubt.is_closed_by_resize ? Flags() : accept_flags_for(doubt.kind, group, plan)),
       doubt.when_accepted});
  counsel.audit.choices.push_back(std::move(choice));
}

/// Adds the likeliest uses of `--features` for a layer whose number of inputs has changed.
void add_block_options(const Plan& plan, const Decision& reader, Choice& choice) {
  const std::int64_t from = plan.source_layers().size_for(*reader.source, AxisUse::input);
  const std::int64_t to = plan.target_layers().size_for(*reader.target, AxisUse::input);
  if (to > from && from > 0) {
    const std::vector<Block> blocks{{"", "new", to - from}, {"", "old", from}};
    choice.options.push_back(
        {feature_flags_for({&reader}, plan, std::span(blocks).subspan(1), blocks),
         "they were added at the start"});
  }
  if (from % 2 == 0 && to % 2 == 0 && !plan.axes().with(from / 2, to / 2).empty()) {
    const auto halves = [](std::int64_t size) {
      return std::vector<Block>{{"", "first", size / 2}, {"", "second", size / 2}};
    };
    choice.options.push_back(
        {feature_flags_for({&reader}, plan, halves(from), halves(to)),
         "they are two halves, as from the two directions of a recurrent layer"});
  }
}

Choice choice_for(const Plan& plan, Risk risk, const Decisions& group) {
  const auto resizing = [&](const char* when) {
    return Choice::Option{flags_for("--resize", group, plan), when};
  };
  Choice choice{target_names(group), {}, {}};
  if (risk == Risk::rows) {
    choice.question =
        "these have another number of rows. If the ids were renumbered, --vocab GLOB OLD NEW moves "
        "them";
    choice.options = {resizing("each id that remains keeps its row")};
  } else if (risk == Risk::units) {
    choice.question =
        "these change in a width that a norm or attention heads depend on, or lose units, so the "
        "model will compute something else";
    choice.options = {resizing("the leading units are a good enough start")};
  } else if (risk == Risk::outputs) {
    choice.question =
        "these have other outputs. If those are blocks, as for anchors times classes, --features "
        "GLOB a=5,b=5 a=7,b=7 moves each";
    choice.options = {resizing("the outputs were added or cut at the end, as with new classes")};
  } else {
    choice.question =
        "these have other inputs, whose order only the model's code knows. --features GLOB OLD NEW "
        "moves blocks of them";
    choice.options = {resizing("the inputs were added or cut at the end")};
    add_block_options(plan, *group[0], choice);
  }
  choice.options.push_back(exclusion(plan, group, "their indices have new meanings"));
  return choice;
}

}  // namespace

void advise_on_sizes(const Plan& plan, const Inference& inference, Decisions misfits,
                     Counsel& counsel) {
  if (misfits.empty()) return;
  for (const Doubt& doubt : plan.doubts) {
    // The other doubts are not about sizes, and are checks once those are settled.
    if (!doubt.when_accepted.empty()) offer_doubt(plan, doubt, misfits, counsel);
  }
  const Growth growth(plan, inference);
  const Layers& layers = plan.target_layers();
  std::map<Risk, Decisions> by_risk;
  Decisions computed;
  for (const Decision* decision : misfits) {
    const bool is_computed = layers.is_buffer(*decision->target) &&
                             (layers.is(*decision->target, matching::is::buffer) ||
                              is_floating(decision->target->tensor.dtype()));
    (is_computed ? computed : by_risk[growth.risk_of(*decision)]).push_back(decision);
  }
  const Decisions& grown = by_risk[Risk::none];
  counsel.suggest(flags_for("--exclude", computed, plan) + flags_for("--resize", grown, plan));
  const auto gains_rows = [&](const Decision* one) {
    return layers.is_table(*one->target) && !one->is_proven(0) && one->added(0) > 0;
  };
  if (std::ranges::any_of(grown, gains_rows)) {
    counsel.conditions.emplace_back(
        "--resize is right if the old ids keep their rows. If they were renumbered, use --vocab.");
  }
  for (const auto& [risk, group] : by_risk) {
    if (risk != Risk::none) counsel.audit.choices.push_back(choice_for(plan, risk, group));
  }
}

}  // namespace tensorgraft
