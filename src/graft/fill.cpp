#include "graft/fill.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/names.h"
#include "graft/new_columns.h"
#include "tensor/impl.h"

namespace tensorgraft {
namespace {

namespace is = matching::is;

/// What the whole model shows about one of its dimensions.
struct DimensionContext {
  /// A layer gains inputs that may be this dimension's units, joined with others.
  bool may_be_concatenated = false;
  /// The new columns of tables are zero: see new_columns.h.
  bool has_zero_columns = false;
  /// It is the concatenation of those tables.
  bool reads_zero_columns = false;
};

/// The axes that gain indices in one way, and so are one dimension of the model.
class GrownDimension {
 public:
  GrownDimension(const Plan& plan, std::vector<PairedAxis> axes, const DimensionContext& context)
      : layers_(plan.target_layers()), axes_(std::move(axes)), context_(context) {
    is_looked_up_ = has_use(axes_, AxisUse::rows);
    is_read_ = has_use(axes_, AxisUse::input) || context.may_be_concatenated;
    is_vocabulary_ = std::ranges::any_of(axes_, [&](const PairedAxis& axis) {
      const Entry& target = axis.target();
      if (axis.decision->has_tokens(axis.index)) return true;
      if (axis.use == AxisUse::rows)
        return target.tie != 0 || (layers_.has_attention() && layers_.is(target, is::token));
      const IndexMap* map = axis.decision->map_of(axis.index);
      return axis.use == AxisUse::output && !has_use(axes_, AxisUse::input) &&
             (is_looked_up_ || (map != nullptr && map->noun == token_noun));
    });
    const auto maker = std::ranges::find_if(axes_, &PairedAxis::makes_units);
    if (maker != axes_.end()) first_maker_ = layers_.layer_of(maker->target());
    if (!context.may_be_concatenated) end_of_towers_ = end_of_towers();
  }

  void choose_fills() const {
    for (const PairedAxis& axis : axes_) {
      Decision& decision = *axis.decision;
      if (!decision.takes_source() || decision.fill != Fill::automatic) continue;
      AxisMove& move = decision.axes[axis.index];
      move.fill = fill_for(axis);
      if (move.fill == Fill::init &&
          (!initial_tensor_of(axis.target()).has_values() || decision.takes_length))
        stand_in_for_initial_values(axis, move);
    }
  }

 private:
  /// If two layers or tables make this dimension and only square layers read it, the model has two
  /// towers that end in a dot product. This gives the last of the square layers, or null.
  const matching::Layer* end_of_towers() const {
    std::vector<const Entry*> square;
    std::size_t makers = 0;
    for (const PairedAxis& axis : axes_) {
      if (axis.makes_units()) ++makers;
      if (axis.use != AxisUse::input) continue;
      const auto is_its_output = [&](const PairedAxis& other) {
        return other.decision == axis.decision && other.use == AxisUse::output;
      };
      if (axis.target().tensor.shape().size() != 2 || std::ranges::none_of(axes_, is_its_output))
        return nullptr;
      square.push_back(&axis.target());
    }
    if (square.empty() || makers < square.size() + 2) return nullptr;
    if (!layers_.keeps_definition_order()) std::ranges::sort(square, natural_less, &Entry::name);
    return layers_.layer_of(*square.back());
  }

  Fill fill_for(const PairedAxis& axis) const {
    const Entry& target = axis.target();
    if (layers_.is_buffer(target) || axis.from() == 0) return Fill::init;
    if (axis.use == AxisUse::input) return context_.reads_zero_columns ? Fill::init : Fill::zeros;
    if (axis.use == AxisUse::width && context_.has_zero_columns) return Fill::zeros;
    if (end_of_towers_ != nullptr && layers_.layer_of(target) == end_of_towers_) return Fill::zeros;
    if (axis.use == AxisUse::rows && layers_.is(target, is::position) && layers_.has_attention())
      return Fill::init;
    // A new token whose logit is the mean of the old ones takes almost no probability from them.
    if (is_vocabulary_ && axis.use != AxisUse::width) return Fill::mean;
    if (axis.use == AxisUse::rows || (axis.use == AxisUse::element && is_looked_up_))
      return Fill::zeros;
    if (is_read_ || axis_of(target, axis.index).kind == Axis::Kind::classes) return Fill::init;
    // Units that no layer reads are outputs, or meet in a dot product, where one side must be zero.
    const matching::Layer* layer = layers_.layer_of(target);
    if (layer != first_maker_ && layer->main().shape().size() > 1) return Fill::zeros;
    const bool may_be_input =
        axis.use == AxisUse::width && !layers_.is_named_table(target) && axes_.size() == 1;
    return may_be_input ? Fill::zeros : Fill::init;
  }

  void stand_in_for_initial_values(const PairedAxis& axis, AxisMove& move) const {
    const Entry& target = axis.target();
    const matching::Layer* layer = layers_.layer_of(target);
    move.fill = Fill::zeros;
    if (layers_.is_buffer(target)) return;
    if (axis.use != AxisUse::element) {
      std::int64_t inputs = axis.use == AxisUse::input ? axis.to() : target.tensor.shape().back();
      if (axis.use == AxisUse::output) inputs = target.tensor.elements() / axis.to();
      move.fill = Fill::random;
      move.bound = 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(inputs, 1)));
    } else if (layer->at(matching::Leaf::variance).entry == &target ||
               (layer->at(matching::Leaf::weight).entry == &target && !layer->is_bare)) {
      move.fill = Fill::ones;
    }
  }

  const Layers& layers_;
  std::vector<PairedAxis> axes_;
  DimensionContext context_;
  bool is_looked_up_;
  bool is_read_;
  bool is_vocabulary_;
  const matching::Layer* first_maker_ = nullptr;
  const matching::Layer* end_of_towers_ = nullptr;
};

}  // namespace

void choose_fills(Plan& plan) {
  bool is_needed = false;
  for (Decision* weight : plan.weights) {
    is_needed |= weight->status == GraftStatus::resized && weight->fill == Fill::automatic;
    for (AxisMove& axis : weight->axes) {
      if (weight->fill != Fill::automatic) axis.fill = weight->fill;
    }
  }
  if (!is_needed) return;

  const NewColumns columns(plan);
  DimensionContext context;
  context.has_zero_columns = columns.reader && columns.zeroed == columns.of_new_tables &&
                             (columns.of_old_tables == 0 || do_tables_interact(plan));
  std::map<PairedAxes::Sizes, std::vector<PairedAxis>> dimensions;
  for (const auto& [sizes, axes] : plan.axes().groups()) {
    std::vector<PairedAxis>& grown = dimensions[sizes] = axes;
    std::erase_if(grown,
                  [](const PairedAxis& axis) { return axis.decision->added(axis.index) == 0; });
    const auto reads_more_than_new_tables = [&](const PairedAxis& axis) {
      return axis.use == AxisUse::input &&
             (axis.decision->added(axis.index) != columns.of_new_tables ||
              columns.of_old_tables > 0);
    };
    context.may_be_concatenated |= std::ranges::any_of(grown, reads_more_than_new_tables) &&
                                   std::ranges::none_of(grown, &PairedAxis::makes_units);
  }
  for (auto& [sizes, axes] : dimensions) {
    context.reads_zero_columns = context.has_zero_columns && sizes == columns.reader;
    GrownDimension(plan, std::move(axes), context).choose_fills();
  }
}

}  // namespace tensorgraft
