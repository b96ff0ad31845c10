// How a new tensor should start: at zero, or from the target's own values.

#include <algorithm>
#include <map>
#include <set>

#include "base/patterns/glob.h"
#include "graft/advice/advice.h"
#include "graft/new_columns.h"

namespace tensorgraft {
namespace {

namespace is = matching::is;

/// Which new weights are added to values that the old model had, so that they must start at zero.
class Summands {
 public:
  explicit Summands(const Plan& plan) : plan_(plan), layers_(plan.target_layers()) {
    for (const auto& [sizes, axes] : plan.axes().groups()) {
      for (const PairedAxis& axis : axes) {
        const std::int64_t added = axis.decision->added(axis.index);
        if (axis.use == AxisUse::input && added > 0 &&
            (!plan.axes().is_fed(axis) || axis.decision->is_proven(axis.index)))
          new_inputs_.insert(added);
        for (const Feature& feature : axis_of(axis.target(), axis.index).features)
          features_[feature.variable] |= feature.meets_others;
        if (axis.use == AxisUse::width) old_widths_.insert(sizes.second);
        has_logit_ |= axis.use == AxisUse::output && sizes == PairedAxes::Sizes(1, 1);
      }
    }
    must_columns_be_zero_ = NewColumns(plan).reader && do_tables_interact(plan);
    is_order_open_ = std::ranges::count(plan.doubts, "features", &Doubt::kind) > 0;
    for (const Decision* decision : plan.listed) {
      const Entry& target = *decision->target;
      if (decision->counterpart != nullptr || target.role != Role::weight ||
          !leader_of(target).empty())
        continue;
      has_new_layers_ |= layers_.is_matrix(target);
      if (!layers_.is_table(target)) continue;
      new_width_ += target.tensor.shape()[1];
      if (target.tensor.shape()[1] == 1) ++new_linear_tables_;
    }
  }

  bool has(const Entry& entry) const {
    const matching::Layer* layer = layers_.layer_of(entry);
    if (layer == nullptr || layers_.is_buffer(entry) || facts_of(entry).length_is_data)
      return false;
    const Entry& main = *layer->main().entry;
    if (is_new_bias(plan_, entry)) return true;
    // A new tower that ends in one logit is added to the old logit, or else is a task of its own.
    if (layers_.is_matrix(main))
      return has_logit_ && new_inputs_.empty() && layers_.size_for(main, AxisUse::output) == 1;
    if (!layers_.is_table(entry)) return false;
    // A graph shows whether the table goes anywhere but into a concatenation.
    if (!features_.empty() && !facts_of(entry).input.empty()) {
      if (const auto feature = features_.find(entry.name); feature != features_.end())
        return feature->second;
      if (entry.tensor.shape()[1] == 1) return true;
    }
    const bool has_old_width = old_widths_.contains(entry.tensor.shape()[1]);
    if (entry.tensor.shape()[1] == 1) {
      return (has_old_width || !has_new_layers_) && !new_inputs_.contains(new_width_) &&
             !new_inputs_.contains(new_linear_tables_);
    }
    if (layers_.has_attention() && layers_.is(entry, is::position | is::segment))
      return has_old_width;
    if (has_new_layers_) return false;
    return must_columns_be_zero_ || (has_old_width && new_inputs_.empty() && !is_order_open_);
  }

 private:
  const Plan& plan_;
  const Layers& layers_;
  /// How many inputs each concatenation has gained.
  std::set<std::int64_t> new_inputs_;
  /// By the name of each table in a concatenation: whether it meets others elsewhere.
  std::map<std::string_view, bool> features_;
  std::set<std::int64_t> old_widths_;
  std::int64_t new_width_ = 0;
  std::int64_t new_linear_tables_ = 0;
  bool has_logit_ = false;
  bool has_new_layers_ = false;
  bool is_order_open_ = false;
  bool must_columns_be_zero_ = false;
};

}  // namespace

bool is_new_bias(const Plan& plan, const Entry& entry) {
  const matching::Layer* layer = plan.target_layers().layer_of(entry);
  const Entry* weight = layer != nullptr && layer->at(matching::Leaf::bias).entry == &entry
                            ? layer->main().entry
                            : nullptr;
  // torch's recurrent layers have `bias_ih_l0` beside `weight_ih_l0`.
  if (const std::size_t at = entry.name.rfind("bias_");
      weight == nullptr && at != std::string::npos)
    weight = plan.target.find(std::string(entry.name).replace(at, 4, "weight"));
  return weight != nullptr && plan.decision_on(*weight).takes_source();
}

Choice::Option as_new(const Plan& plan, const Decisions& decisions) {
  const Summands summands(plan);
  Decisions zeroed;
  Decisions kept;
  for (const Decision* decision : decisions)
    (summands.has(*decision->target) ? zeroed : kept).push_back(decision);
  Choice::Option option = exclusion(plan, kept, "they are new");
  option.flags = std::move(option.flags) + flags_for("--zero", zeroed, plan);
  if (!zeroed.empty()) option.when = "they are new; what is added to old values starts at zero";
  return option;
}

std::optional<GraftOptions> with_new_features_kept(const Plan& plan, GraftOptions options) {
  const Layers& layers = plan.target_layers();
  std::set<const matching::Layer*> makers;
  std::set<std::string_view> inputs;
  for (const Decision* reader : plan.weights) {
    for (std::size_t axis = 0; reader->takes_source() && axis < reader->axes.size(); ++axis) {
      if (!reader->is_proven(axis)) continue;
      for (const Feature& feature : axis_of(*reader->target, axis).features) {
        const Entry* maker = plan.target.find(feature.variable);
        if (maker == nullptr || plan.decision_on(*maker).counterpart != nullptr) continue;
        makers.insert(layers.layer_of(*maker));
        if (!facts_of(*maker).input.empty()) inputs.insert(facts_of(*maker).input);
      }
    }
  }
  // A weight that has no place may be one of them under its old name.
  if (makers.empty() || !plan.unplaced.empty()) return std::nullopt;
  const Summands summands(plan);
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    if (decision->status != GraftStatus::missing) continue;
    if (facts_of(target).scales_others ||
        (!makers.contains(layers.layer_of(target)) && !inputs.contains(facts_of(target).input)))
      return std::nullopt;
    (summands.has(target) ? options.zero : options.exclude).push_back(escape_glob(target.name));
  }
  return options;
}

}  // namespace tensorgraft
