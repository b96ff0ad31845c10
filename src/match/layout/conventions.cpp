#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "checkpoint/settings.h"
#include "match/layout/heads.h"
#include "match/layout/layout.h"

namespace tensorgraft::matching {
namespace {

/// Gemma stores the weights of its norms less one. The other types of model that do so do it for
/// only some of their norms.
bool is_gemma(const Settings* settings) {
  return settings != nullptr && settings->model_type.starts_with("gemma");
}

std::size_t axis_of_halves(const Link& link, const Weight& fused) {
  if (link.stacked > 0) return link.recipe().axis + 1;
  return fused.shape().size() > 2 ? link.recipe().axis : output_axis(fused);
}

Alternative with_halves_swapped(const Link& link, std::string when) {
  const bool is_for_source = link.sources.size() == 1;
  const std::size_t axis = axis_of_halves(link, *(is_for_source ? link.sources : link.targets)[0]);
  return {std::move(when), is_for_source, {{reorder_step(axis, std::array<std::size_t, 2>{1, 0})}}};
}

/// How many of a model's layers make so many units, and how many read them.
struct Width {
  std::int64_t made = 0;
  std::int64_t read = 0;
};

/// gpt-oss alternates the rows of the gate and of its values.
bool interleaves_gate(const Settings* settings) {
  return settings != nullptr && settings->model_type == "gpt_oss";
}

class Conventions {
 public:
  Conventions(const Model& source, const Model& target, const Links& links)
      : from_(source.checkpoint().traits().settings.get()),
        to_(target.checkpoint().traits().settings.get()),
        heads_(source, target) {
    const auto by_name = [](const Link& link) { return link.transform->has_same_name; };
    is_one_code_base_ = 2 * std::ranges::count_if(links, by_name) > std::ssize(links);
    for (const Link& link : links) {
      const Layer& layer = link.to();
      const Layer* last = convolution_[1];
      if (layer.main().shape().size() < 3 || !layer.is_matrix() || layer.is_bare ||
          any_of(layer.concepts, is::attention | is::expert))
        continue;
      if (last == nullptr ||
          (target.keeps_definition_order() ? last->position < layer.position
                                           : natural_less(last->path, layer.path)))
        convolution_ = {&link.from(), &layer};
    }
    for (const Layer* layer : target.layers()) {
      if (layer->main().shape().size() < 2 || !layer->is_essential()) continue;
      const Shape signature = signature_of(layer->main());
      has_attention_ |= any_of(layer->concepts, is::attention);
      ++widths_[signature[0]].made;
      // A square filter with one input is depthwise, and reads as many channels as it makes.
      const bool is_depthwise =
          signature.size() == 4 && signature[1] == 1 && signature[2] == signature[3];
      if (signature.size() > 1) ++widths_[signature[is_depthwise ? 0 : 1]].read;
    }
  }

  /// Returns other candidates for the link's weights, if it makes the link one.
  std::vector<Transform> apply(const Link& link, Transform& transform) const {
    const Layer& from = link.from();
    const Layer& to = link.to();
    // One library has one layout for each type of model.
    const bool is_same_type = from_ != nullptr && to_ != nullptr && !to_->model_type.empty() &&
                              from_->model_type == to_->model_type &&
                              from_->library == to_->library;
    const bool keeps_name = is_same_type || transform.has_same_name ||
                            (is_one_code_base_ && from.path.ends_with(leaf_of(to.path)));
    std::vector<Transform> others = is_same_type && link.is_single()
                                        ? std::vector<Transform>()
                                        : heads_.arrange_parts(link, transform);
    heads_.arrange_rotation(link, keeps_name, transform);
    offset_norm(link, keeps_name, transform);
    flatten(link, transform);
    if (!keeps_name || !link.is_single() || interleaves_gate(from_) != interleaves_gate(to_))
      order_halves(link, transform);
    add_questions(link, transform);
    return others;
  }

 private:
  /// What may be wrong with a link in ways that neither its shapes nor the settings decide.
  static void add_questions(const Link& link, Transform& transform) {
    const Layer& from = link.from();
    const Layer& to = link.to();
    if (transform.has_assumed_role) {
      const bool is_attention = any_of(from.concepts | to.concepts, is::qkv);
      transform.questions.push_back(
          {is_attention
               ? "only their numbers say which of these make the queries, the keys and the values"
               : "only their numbers say which of these is the gate"});
      if (!is_attention && link.is_single())
        transform.questions.back().alternatives.push_back(
            {.when = "the second is the gate", .swaps = true});
    }
    if (link.targets[0]->leaf == Leaf::weight && from.at(Leaf::bias).is_free() &&
        !to.has(Leaf::bias))
      transform.questions.push_back(
          {"the source adds a bias here, for which the target has no place"});
    if (from.orientation != to.orientation && any_of(from.concepts | to.concepts, is::recurrent))
      transform.questions.push_back(
          {"frameworks differ in the order of a recurrent layer's gates and in its biases"});
  }

  void offset_norm(const Link& link, bool keeps_name, Transform& transform) const {
    const Layer& layer = link.to();
    if ((!is_gemma(from_) && !is_gemma(to_)) || layer.is_matrix() || layer.has(Leaf::bias) ||
        !any_of(layer.concepts | link.from().concepts, is::norm) ||
        is_computed(*link.sources[0]->entry))
      return;
    const bool are_known =
        from_ != nullptr && to_ != nullptr && !from_->library.empty() && !to_->library.empty();
    const bool is_from_less = from_ != nullptr && stores_norms_less_one(*from_).value_or(false);
    const bool is_to_less = to_ != nullptr && stores_norms_less_one(*to_).value_or(false);
    if (are_known ? is_from_less == is_to_less : keeps_name) return;
    const bool adds = from_ != nullptr && !from_->library.empty() ? is_from_less : !is_to_less;
    const Alternative offset{adds ? "only the old model multiplies by one plus the weight"
                                  : "only the new model multiplies by one plus the weight",
                             false,
                             {{compute_step(adds ? "[<]+1" : "[<]-1")}}};
    if (are_known) return transform.add(offset);
    transform.questions.push_back(
        {"some implementations of this type of model store their norms less one", {offset}});
  }

  Width width_of(std::int64_t size) const {
    const auto found = widths_.find(size);
    return found != widths_.end() ? found->second : Width();
  }

  /// A dense layer whose inputs are a multiple of the last convolution's outputs may read its map.
  /// torch flattens that with the channels first, and the others with them last.
  void flatten(const Link& link, Transform& transform) const {
    const Weight& weight = *link.sources[0];
    const auto is_torchs = [](const Layer* layer) {
      return layer->orientation == Orientation::outputs_first;
    };
    if (convolution_[0] == nullptr || is_torchs(convolution_[0]) == is_torchs(convolution_[1]) ||
        !link.is_single() || weight.leaf != Leaf::weight || weight.shape().size() != 2 ||
        is_reordered(*weight.entry) || (link.to().is_token_table() && link.from().is_token_table()))
      return;
    const std::size_t axis = 1 - output_axis(weight);
    const std::int64_t inputs = weight.shape()[axis];
    const Shape filter = signature_of(convolution_[1]->main());
    const auto is_multiple = [&](std::int64_t size) {
      return filter[0] > 1 && size > filter[0] && size % filter[0] == 0;
    };
    const bool is_unexplained =
        width_of(inputs).made <= (weight.shape()[1 - axis] == inputs ? 1 : 0);
    // Its inputs may be as many as some layer makes, if nothing else can read the convolution.
    const bool is_map_unread = width_of(filter[0]).made > width_of(filter[0]).read &&
                               std::ranges::none_of(widths_, [&](const auto& width) {
                                 return is_multiple(width.first) && width.second.made == 0;
                               });
    if (!is_multiple(inputs) || (!is_unexplained && !is_map_unread) ||
        (has_attention_ && any_of(link.to().concepts, is::feed_forward | is::attention)))
      return;
    const std::int64_t pixels = inputs / filter[0];
    const Shape sizes = is_torchs(convolution_[0]) ? Shape{1, filter[0], pixels, 1}
                                                   : Shape{1, pixels, filter[0], 1};
    const Alternative layout{
        "it follows a flatten", true, {{regroup_step(weight.shape(), axis, sizes)}}};
    // In a plain chain only the map and the model's outputs go unread, so nothing is concatenated.
    std::int64_t unread = 0;
    for (const auto& [size, width] : widths_)
      unread += std::max<std::int64_t>(width.made - width.read, 0);
    const auto side = std::llround(std::sqrt(static_cast<double>(pixels)));
    if (is_unexplained && unread <= 2 && side * side == pixels && filter.size() == 4 &&
        filter[2] == filter[3] && !has_attention_ && !any_of(link.to().concepts, is::recurrent))
      return transform.add(layout);
    transform.questions.push_back(
        {"if it follows a flatten, one side has the channels first and the other last", {layout}});
  }

  /// Libraries order a gate and its values both ways, and so they do a norm's scale and its shift.
  void order_halves(const Link& link, Transform& transform) const {
    const auto names_order = [&](const Layer& layer) {
      const bool is_reversed = leaf_of(layer.path).starts_with("up");
      return all_of(layer.own_concepts, is::gate | is::up) && (!is_reversed || !link.is_single());
    };
    const Concepts concepts = link.from().concepts | link.to().concepts;
    if (!link.to().is_matrix() || any_of(concepts, is::qkv)) return;
    const Shape signature = signature_of(link.to().main());
    const bool is_gated =
        link.recipe().sizes.size() == 2 ||
        (link.is_single() && any_of(concepts, is::feed_forward | is::gate) &&
         signature.size() > 1 && signature[0] > signature[1] && signature[0] % 2 == 0 &&
         width_of(signature[0]).read == 0 && width_of(signature[0] / 2).read > 0);
    if (is_gated && interleaves_gate(from_) != interleaves_gate(to_)) {
      const Shape sizes = interleaves_gate(to_) ? Shape{1, 2, signature[0] / 2, 1}
                                                : Shape{1, signature[0] / 2, 2, 1};
      const Weight& fused = *link.targets[0];
      if (link.is_single())
        transform.add(
            {"", false, {{regroup_step(fused.shape(), axis_of_halves(link, fused), sizes)}}});
      if (!link.is_single()) transform.recipe.groups = transform.recipe.sizes[0];
    } else if (is_gated && ((link.sources.size() == 1 && !names_order(link.from())) ||
                            (link.targets.size() == 1 && !names_order(link.to())))) {
      transform.questions.push_back(
          {"nothing shows which half of the fused layer is the gate",
           {with_halves_swapped(link, link.is_single() ? "the two models differ in that"
                                                       : "it is the second half")}});
    }
    if (any_of(concepts, is::modulation) && link.is_single() && !link.to().is_bare &&
        !link.from().is_bare && signature.size() == 2 && signature[0] == 2 * signature[1]) {
      transform.questions.push_back({"nothing shows whether the scale or the shift comes first",
                                     {with_halves_swapped(link, "the two models differ in that")}});
    }
  }

  const Settings* from_;
  const Settings* to_;
  Heads heads_;
  /// Whether most tensors have the same name on both sides.
  bool is_one_code_base_;
  bool has_attention_ = false;
  std::map<std::int64_t, Width> widths_;
  /// The target's last convolution, and its source.
  Sides<const Layer*> convolution_{};
};

}  // namespace

void apply_conventions(const Model& source, const Model& target, Links& links) {
  const Conventions conventions(source, target, links);
  // Links that shared a transform share the new ones, unless edits have set one apart.
  using Shared = std::shared_ptr<const Transform>;
  std::map<std::pair<Shared, bool>, std::vector<Shared>> made;
  Links candidates;
  for (Link& link : links) {
    if (!link.is_sure() || link.transform->is_arranged) continue;
    std::vector<Shared>& transforms = made[{link.transform, is_reordered(*link.sources[0]->entry)}];
    if (transforms.empty()) {
      Transform own = *link.transform;
      for (Transform& other : conventions.apply(link, own))
        transforms.push_back(std::make_shared<const Transform>(std::move(other)));
      transforms.push_back(std::make_shared<const Transform>(std::move(own)));
    }
    for (const Shared& transform : transforms) {
      link.transform = transform;
      if (transform != transforms.back()) candidates.push_back(link);
    }
    link.mark_taken(link.is_sure());
  }
  links.insert(links.begin(), candidates.begin(), candidates.end());
}

}  // namespace tensorgraft::matching
