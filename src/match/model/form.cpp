#include "match/model/form.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/box.h"
#include "match/model/dtypes.h"
#include "match/model/numbered.h"
#include "tensor/impl.h"

namespace tensorgraft::matching {
namespace {

/// One way to read a tensor's axes as outputs, inputs and the axes of a filter.
struct Form {
  Shape stored;
  /// The stored shape with some axes merged or left out, such as those of attention heads.
  Shape merged;
  /// The axes of `merged`: outputs first, then inputs, then the rest.
  Shape order{};
  bool is_unusual = false;
  /// A stored axis that lies between those that are merged, and so moves to the front first.
  std::size_t inner_axis = 0;

  /// The sizes in that order, without trailing ones. Equal for two forms that fit.
  Shape signature() const {
    Shape sizes;
    for (const std::int64_t axis : order) sizes.push_back(merged[axis]);
    while (sizes.size() > 1 && sizes.back() == 1) sizes.pop_back();
    return sizes;
  }
};

Shape axes_of(std::size_t rank, Orientation orientation = Orientation::outputs_first) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (orientation == Orientation::outputs_last) {
    std::ranges::rotate(axes, axes.end() - 2);
    std::swap(axes[0], axes[1]);
  } else if (orientation == Orientation::inputs_last) {
    std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  }
  return axes;
}

Shape with_front(Shape items, std::size_t index) {
  const auto item = items.begin() + static_cast<std::ptrdiff_t>(index);
  std::rotate(items.begin(), item, item + 1);
  return items;
}

Form oriented(const Layer& layer, const Shape& stored, Orientation orientation) {
  Form form{stored, stored};
  if (layer.is_bare) std::erase(form.merged, 1);
  const std::size_t rank = form.merged.size();
  if (orientation == Orientation::outputs_last && rank > 2 &&
      any_of(layer.own_concepts, is::depthwise) && form.merged[rank - 1] > 1) {
    form.merged[rank - 1] *= std::exchange(form.merged[rank - 2], 1);
  }
  form.order = axes_of(rank, orientation);
  // A depthwise filter has its channels as outputs in torch and as inputs in TensorFlow. Which of
  // the two is the axis of size 1 moves no value.
  if (form.merged[form.order[0]] == 1) std::swap(form.order[0], form.order[1]);
  return form;
}

/// Where heads or parts have axes of their own, one axis is the model's width and all others are
/// the other side of the matrix.
void add_forms_by_head(const Layer& layer, const Shape& stored, std::vector<Form>& forms) {
  const bool is_input = any_of(layer.own_concepts, is::qkv | is::gate | is::up);
  const bool is_output = any_of(layer.concepts, is::attention) && !is_input;
  const bool is_filter = layer.orientation == Orientation::outputs_first && stored.back() == 1;
  if (long_axes(stored) < 2 || stored.size() < 3 || is_filter || (!is_input && !is_output) ||
      element_count(stored) == 0 || (stored.size() > 3 && stored[0] == stored[1]))
    return;
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const std::size_t axis = is_input ? i : stored.size() - 1 - i;
    const bool is_last = axis + 1 == stored.size();
    Shape merged{stored[axis], element_count(stored) / stored[axis]};
    if (is_last) std::ranges::reverse(merged);
    forms.push_back({stored, merged, is_input == is_last ? Shape{0, 1} : Shape{1, 0}, false,
                     is_last ? 0 : axis});
  }
}

/// The likeliest first. A member of a stack is the tensor without its first axis.
std::vector<Form> forms_of(const Weight& weight, bool is_member = false) {
  const Layer& layer = *weight.layer;
  const Shape stored(weight.shape().begin() + (is_member ? 1 : 0), weight.shape().end());
  const Form flat{stored, {element_count(stored)}, {0}};
  if (weight.leaf != Leaf::weight || long_axes(stored) < 2) return {flat};
  std::vector<Form> forms;
  if (stored.size() == 3 && any_of(layer.concepts, is::expert)) {
    const bool is_transposed = layer.orientation == Orientation::outputs_last;
    return {{stored, stored, is_transposed ? Shape{2, 1, 0} : Shape{1, 2, 0}},
            {stored, stored, is_transposed ? Shape{1, 2, 0} : Shape{2, 1, 0}, true}};
  }
  add_forms_by_head(layer, stored, forms);
  forms.push_back(oriented(layer, stored, layer.orientation));
  if (any_of(layer.own_concepts, is::norm)) forms.push_back(flat);
  if (layer.is_orientation_shown) return forms;
  using enum Orientation;
  for (const Orientation other : {outputs_first, outputs_last, inputs_last}) {
    forms.push_back(oriented(layer, stored, other));
    forms.back().is_unusual = true;
  }
  return forms;
}

/// Layers that lie side by side along their outputs, each in the same form.
struct Reading {
  std::vector<Form> forms;
  Shape signature;
};

std::vector<Reading> readings_of(const Part& part, bool is_member) {
  std::vector<Reading> readings;
  for (Form& form : forms_of(part.first(), is_member))
    readings.push_back({{form}, form.signature()});
  for (const Layer* layer : std::span(part.layers).subspan(1, part.width() - 1)) {
    const std::vector<Form> forms = forms_of(layer->at(part.leaf), is_member);
    readings.resize(std::min(readings.size(), forms.size()));
    for (std::size_t i = 0; i < readings.size(); ++i) {
      Shape own = forms[i].signature();
      Shape& all = readings[i].signature;
      if (all.empty()) continue;
      all[0] = own[0] += all[0];
      // Matrices may each be stored either way round.
      const Shape& order = readings[i].forms[0].order;
      if (own != all ||
          (forms[i].order != order && (order.size() != 2 || forms[i].order.size() != 2)))
        all.clear();
      readings[i].forms.push_back(forms[i]);
    }
  }
  std::erase_if(readings, [](const Reading& reading) { return reading.signature.empty(); });
  return readings;
}

/// Leaves out filter axes of size 1, so that a 1x1 convolution can become a dense layer.
void cut_to_rank(Form& form, std::size_t rank) {
  form.order.resize(rank);
  Shape sorted = form.order;
  std::ranges::sort(sorted);
  Shape merged;
  for (const std::int64_t axis : sorted) merged.push_back(form.merged[axis]);
  for (std::int64_t& axis : form.order) axis = std::ranges::find(sorted, axis) - sorted.begin();
  form.merged = std::move(merged);
}

Steps steps_from(const Form& from, const Form& to) {
  Steps steps;
  if (from.inner_axis > 0)
    steps.push_back(permute_step(with_front(axes_of(from.stored.size()), from.inner_axis)));
  if (from.stored != from.merged) steps.push_back(reshape_step(from.merged));
  Shape axes(from.order.size());
  for (std::size_t i = 0; i < axes.size(); ++i) axes[to.order[i]] = from.order[i];
  if (!std::ranges::is_sorted(axes)) steps.push_back(permute_step(axes));
  return steps;
}

Steps steps_into(const Form& to) {
  if (to.stored == to.merged) return {};
  if (to.inner_axis == 0) return {reshape_step(to.stored)};
  Shape axes = axes_of(to.stored.size());
  std::rotate(axes.begin(), axes.begin() + 1,
              axes.begin() + 1 + static_cast<std::ptrdiff_t>(to.inner_axis));
  return {reshape_step(with_front(to.stored, to.inner_axis)), permute_step(axes)};
}

Recipe recipe_for(std::vector<Form> from, std::vector<Form> to) {
  const std::size_t rank = std::min(from[0].order.size(), to[0].order.size());
  for (Form& form : from) cut_to_rank(form, rank);
  for (Form& form : to) cut_to_rank(form, rank);
  Recipe recipe{{}, {}, static_cast<std::size_t>(to[0].order[0])};
  for (const Form& form : from) recipe.before.push_back(steps_from(form, to[0]));
  for (const Form& form : to) {
    Steps& steps = recipe.after.emplace_back(steps_into(form));
    if (form.order != to[0].order) steps.insert(steps.begin(), permute_step({1, 0}));
  }
  if (from.size() + to.size() > 2) {
    for (const Form& part : from.size() > 1 ? from : to)
      recipe.sizes.push_back(part.merged[part.order[0]]);
  } else if (from[0].stored == to[0].stored &&
             (!recipe.has(Step::Kind::permute) ||
              (from[0].inner_axis > 0 && from[0].inner_axis == to[0].inner_axis))) {
    return {.axis = from[0].stored == from[0].merged ? recipe.axis : 0};
  } else if (!recipe.has(Step::Kind::permute) && !recipe.before[0].empty() &&
             !recipe.after[0].empty()) {
    recipe.before[0].clear();
  }
  return recipe;
}

}  // namespace

bool Recipe::has(Step::Kind kind) const {
  const auto in = [&](const Steps& steps) {
    return std::ranges::count(steps, kind, &Step::kind) > 0;
  };
  return std::ranges::any_of(before, in) || std::ranges::any_of(after, in);
}

Shape signature_of(const Weight& weight) {
  if (weight.shape().size() == 2 && long_axes(weight.shape()) == 2 && weight.leaf == Leaf::weight)
    return {weight.shape()[output_axis(weight)], weight.shape()[1 - output_axis(weight)]};
  return forms_of(weight)[0].signature();
}

std::size_t output_axis(const Weight& weight) {
  return weight.shape().size() == 2 && weight.layer->orientation == Orientation::outputs_last ? 1
                                                                                              : 0;
}

Steps steps_to_orient(const Weight& source, const Weight& target) {
  const Form from = forms_of(source)[0];
  const Form to = forms_of(target)[0];
  return from.order.size() == to.order.size() && from.stored == from.merged ? steps_from(from, to)
                                                                            : Steps();
}

std::optional<Fit> fit(const Part& source, const Part& target) {
  const Weight& from = source.first();
  const Weight& to = target.first();
  const auto holds = [](const Weight& whole, const Part& stack) {
    return stack.stacked == 0 ||
           (whole.shape().size() > 1 && std::cmp_equal(whole.shape()[0], stack.stacked));
  };
  if (!are_interchangeable(from.dtype(), to.dtype()) || !holds(from, target) || !holds(to, source))
    return std::nullopt;
  const bool is_single = source.layers.size() + target.layers.size() == 2;
  const TensorImpl& tensor = from.entry->tensor.impl();
  const bool is_rigid =
      is_packed(tensor.dtype()) || holds_strings(tensor.dtype()) || tensor.has_scales();
  // A row or a column of a layer that has one output.
  if (is_single && !is_rigid && from.shape().size() == 2 && long_axes(from.shape()) == 1 &&
      to.shape() == Shape{from.shape()[1], from.shape()[0]}) {
    return Fit{{.before = {{permute_step({1, 0})}}}, signature_of(to)};
  }
  const bool is_same = is_single && from.shape() == to.shape();
  const std::vector<Reading> sources = readings_of(source, target.stacked > 0);
  const std::vector<Reading> targets = readings_of(target, source.stacked > 0);
  for (const int unusual : {0, 1, 2}) {
    if (is_same && (unusual == 1 || is_rigid)) return Fit{{}, targets[0].signature, !is_rigid};
    if (is_rigid) break;
    for (const Reading& a : sources) {
      for (const Reading& b : targets) {
        if (a.signature == b.signature &&
            static_cast<int>(a.forms[0].is_unusual) + static_cast<int>(b.forms[0].is_unusual) ==
                unusual)
          return Fit{recipe_for(a.forms, b.forms), a.signature, unusual > 0};
      }
    }
  }
  return std::nullopt;
}

const std::optional<Fit>& Fits::of(const Part& source, const Part& target) {
  std::uint64_t key = 1;
  for (const Part* part : {&source, &target}) {
    for (const Layer* layer : std::span(part->layers).first(part->width()))
      key = mixed(mixed(key, hash_of_form(*layer)), layer->own_concepts);
    key = mixed(mixed(key, static_cast<int>(part->leaf)), part->stacked);
  }
  const auto [known, is_new] = known_.try_emplace(key);
  if (is_new) known->second = fit(source, target);
  return known->second;
}

}  // namespace tensorgraft::matching
