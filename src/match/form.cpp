#include "match/form.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/box.h"
#include "match/dtypes.h"
#include "tensor/impl.h"

namespace tensorgraft::matching {
namespace {

Shape in_order(std::size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// [filter..., inputs, outputs]
Shape outputs_last(std::size_t rank) {
  Shape axes = in_order(rank);
  std::ranges::rotate(axes, axes.end() - 2);
  std::swap(axes[0], axes[1]);
  return axes;
}

/// MLX's [outputs, filter..., inputs]
Shape inputs_last(std::size_t rank) {
  Shape axes = in_order(rank);
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return axes;
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// A depthwise filter has its channels as outputs in torch and as inputs in TensorFlow. Which of
/// the two is the axis of size 1 moves no value.
Form with_channels_first(Form form) {
  if (form.merged[form.order[0]] == 1) std::swap(form.order[0], form.order[1]);
  return form;
}

/// The likely one first.
std::vector<Form> forms_of(const Weight& weight) {
  std::vector<Form> forms{likely_form(weight)};
  const Shape& merged = forms[0].merged;
  const std::size_t rank = merged.size();
  if (rank < 2 || weight.layer->is_orientation_shown) return forms;
  for (const Shape& order : {in_order(rank), outputs_last(rank), inputs_last(rank)}) {
    Form form = with_channels_first({forms[0].merged, order});
    if (form.signature() != forms[0].signature()) forms.push_back(std::move(form));
  }
  return forms;
}

/// Without its filter axes of size 1, so that a 1x1 convolution can become a dense layer.
Form with_rank(const Form& form, std::size_t rank) {
  Shape kept(form.order.begin(), form.order.begin() + static_cast<std::ptrdiff_t>(rank));
  Shape sorted = kept;
  std::ranges::sort(sorted);
  Form cut;
  for (const std::int64_t axis : sorted) cut.merged.push_back(form.merged[axis]);
  for (const std::int64_t axis : kept)
    cut.order.push_back(std::ranges::find(sorted, axis) - sorted.begin());
  return cut;
}

void reshape_if_needed(std::vector<Step>& steps, const Shape& from, const Shape& to) {
  if (from == to) return;
  if (!steps.empty() && steps.back().kind == Step::Kind::reshape) steps.pop_back();
  steps.push_back({Step::Kind::reshape, to});
}

/// The signature of parts that lie side by side along the outputs. Empty when they cannot.
Shape joined_signature(std::span<const Form> parts) {
  Shape joined = parts[0].signature();
  for (const Form& part : parts.subspan(1)) {
    const Shape signature = part.signature();
    if (part.order != parts[0].order ||
        !std::equal(joined.begin() + 1, joined.end(), signature.begin() + 1, signature.end())) {
      return {};
    }
    joined[0] += signature[0];
  }
  return joined;
}

Transform transform_for(std::span<Weight* const> sources, std::vector<Form> from,
                        std::span<Weight* const> targets, std::vector<Form> to) {
  const std::size_t rank = std::min(from[0].order.size(), to[0].order.size());
  for (Form& form : from) form = with_rank(form, rank);
  for (Form& form : to) form = with_rank(form, rank);
  Transform transform{.axis = static_cast<std::size_t>(to[0].order[0])};
  for (std::size_t i = 0; i < sources.size(); ++i)
    transform.before.push_back(steps_between(sources[i]->shape(), from[i], to[0]));
  for (std::size_t i = 0; i < targets.size(); ++i)
    reshape_if_needed(transform.after.emplace_back(), to[i].merged, targets[i]->shape());
  if (from.size() + to.size() > 2) {
    for (const Form& part : from.size() > 1 ? from : to)
      transform.sizes.push_back(part.merged[part.order[0]]);
  } else if (std::ranges::count(transform.before[0], Step::Kind::permute, &Step::kind) == 0) {
    transform.before[0].clear();
    transform.after[0].clear();
    reshape_if_needed(transform.before[0], sources[0]->shape(), targets[0]->shape());
  }
  return transform;
}

bool is_square(const Form& form) {
  const Shape signature = form.signature();
  return signature.size() == 2 && signature[0] == signature[1];
}

}  // namespace

Shape Form::signature() const {
  Shape sizes;
  for (const std::int64_t axis : order) sizes.push_back(merged[axis]);
  while (sizes.size() > 1 && sizes.back() == 1) sizes.pop_back();
  return sizes;
}

Form likely_form(const Weight& weight) {
  const Layer& layer = *weight.layer;
  Shape shape = layer.is_bare ? squeezed(weight.shape()) : weight.shape();
  if (weight.leaf != Leaf::weight || long_axes(shape) < 2) return {{element_count(shape)}, {0}};
  if (layer.orientation == Orientation::inputs_last)
    return with_channels_first({shape, inputs_last(shape.size())});
  if (layer.orientation != Orientation::outputs_last)
    return with_channels_first({shape, in_order(shape.size())});

  // Flax and Keras give attention heads an axis of their own.
  if (shape.size() == 3 && shape[0] > 1 && any_of(layer.concepts, is::attention)) {
    if (any_of(layer.own_concepts, is::qkv)) shape = {shape[0], shape[1] * shape[2]};
    if (any_of(layer.own_concepts, is::output) && shape.size() == 3)
      shape = {shape[0] * shape[1], shape[2]};
  }
  const std::size_t rank = shape.size();
  if (rank > 2 && any_of(layer.own_concepts, is::depthwise) && shape[rank - 1] > 1) {
    shape[rank - 1] *= std::exchange(shape[rank - 2], 1);
  }
  return with_channels_first({shape, outputs_last(rank)});
}

std::vector<Step> steps_between(const Shape& stored, Form from, Form to) {
  std::vector<Step> steps;
  reshape_if_needed(steps, stored, from.merged);
  Shape axes(from.order.size());
  for (std::size_t i = 0; i < axes.size(); ++i) axes[to.order[i]] = from.order[i];
  if (!std::ranges::is_sorted(axes)) steps.push_back({Step::Kind::permute, std::move(axes)});
  return steps;
}

std::optional<Transform> fit(std::span<Weight* const> sources, std::span<Weight* const> targets,
                             bool loosely) {
  if (!are_interchangeable(sources[0]->dtype(), targets[0]->dtype())) return std::nullopt;
  const Shape& source_shape = sources[0]->shape();
  const Shape& target_shape = targets[0]->shape();
  const bool is_single = sources.size() + targets.size() == 2;
  const TensorImpl& tensor = sources[0]->entry->tensor.impl();
  if (is_packed(tensor.dtype()) || holds_strings(tensor.dtype()) || tensor.has_scales()) {
    if (!is_single || source_shape != target_shape) return std::nullopt;
    return Transform{.before = {{}}, .after = {{}}};
  }
  // A row or a column of a layer that has one output.
  if (is_single && source_shape.size() == 2 && long_axes(source_shape) == 1 &&
      target_shape == Shape{source_shape[1], source_shape[0]}) {
    return Transform{.before = {{{Step::Kind::permute, {1, 0}}}}, .after = {{}}};
  }

  const auto likely = [](std::span<Weight* const> weights) {
    std::vector<Form> forms;
    for (const Weight* weight : weights) forms.push_back(likely_form(*weight));
    return forms;
  };
  std::vector<Form> from = likely(sources);
  std::vector<Form> to = likely(targets);
  const auto agree = [&] {
    const Shape signature = joined_signature(from);
    return !signature.empty() && signature == joined_signature(to);
  };
  if (agree()) {
    Transform transform = transform_for(sources, from, targets, to);
    const auto is_unknown = [](const Weight* weight) {
      return weight->layer->orientation == Orientation::unknown;
    };
    if ((is_square(from[0]) || is_square(to[0])) &&
        is_unknown(sources[0]) != is_unknown(targets[0])) {
      transform.doubt(Doubt::orientation, doubt_about_squares);
    }
    return transform;
  }
  if (!loosely || !is_single) return std::nullopt;
  if (source_shape == target_shape) return Transform{.before = {{}}, .after = {{}}};
  for (const Form& source_form : forms_of(*sources[0])) {
    for (const Form& target_form : forms_of(*targets[0])) {
      if (source_form.signature() == target_form.signature())
        return transform_for(sources, {source_form}, targets, {target_form});
    }
  }
  return std::nullopt;
}

}  // namespace tensorgraft::matching
