#include "match/values/content.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "match/pairing/pair.h"
#include "match/values/fused_parts.h"
#include "match/values/repairs.h"
#include "match/values/value_index.h"

namespace tensorgraft::matching {
namespace {

/// In larger models, only the tensors that names leave open are read.
constexpr std::size_t most_checked = 5000;
constexpr std::string_view same_values = "the same values";

Tolerance tolerance_of(const Weight& a, const Weight& b) { return {a.dtype(), b.dtype()}; }

/// Every way to lay `source` out in the shape of `target`, the usual one first.
std::vector<Recipe> layouts_between(const Weight& source, const Weight& target) {
  constexpr std::size_t highest_rank = 5;
  std::vector<Recipe> layouts;
  if (const auto usual = fit({{source.layer}, source.leaf}, {{target.layer}, target.leaf}))
    layouts.push_back(usual->recipe);
  const Shape& shape = source.shape();
  Shape axes(shape.size() <= highest_rank ? shape.size() : 0);
  std::iota(axes.begin(), axes.end(), 0);
  for (bool has_more = true; has_more; has_more = std::ranges::next_permutation(axes).found) {
    Shape reached = axes.empty() ? shape : Shape();
    for (const std::int64_t axis : axes) reached.push_back(shape[axis]);
    Recipe layout;
    if (!std::ranges::is_sorted(axes)) layout.before[0].push_back(permute_step(axes));
    if (reached != target.shape()) layout.after[0].push_back(reshape_step(target.shape()));
    const bool is_likely = layout.before[0].empty() || layout.after[0].empty() ||
                           shape.size() != target.shape().size();
    if (is_likely && std::ranges::count(layouts, layout) == 0) layouts.push_back(std::move(layout));
  }
  return layouts;
}

Link link_of(std::vector<Weight*> sources, std::vector<Weight*> targets, Recipe recipe) {
  return {std::move(sources), std::move(targets),
          std::make_shared<const Transform>(Transform{std::move(recipe)})};
}

class ContentSearch {
 public:
  ContentSearch(const Model& source, const Model& target, Links& links, const JobOptions& job,
                bool only_free)
      : sides_{ValueIndex(source, only_free, job), ValueIndex(target, only_free, job)},
        links_(links) {}

  void run() {
    // Links whose values agree as they are go first, since any candidate may be the right one.
    for (const bool repairs : {false, true}) {
      for (const Link& link : links_) confirm(link, repairs);
      for (Weight* target : sides_[1].weights()) find_source_of(target, repairs);
    }
    for (const std::size_t side : {0, 1}) {
      for (Weight* fused : sides_[side].weights()) find_parts_of(fused, side);
    }
    for (Weight* target : sides_[1].weights()) find_longer_source_of(target);
    prefer_trained_copies();
    if (!found_.empty()) merge();
  }

 private:
  bool is_open(const Weight* weight) const { return !settled_.contains(weight); }

  /// Records a link that the values have proven, which then has no doubt and no question.
  void settle(Link link, const Repair& repair = {}, std::string_view evidence = same_values) {
    Transform transform{link.recipe(), std::string(evidence)};
    if (repair) repair(transform.recipe, link);
    if (transform.recipe.has(Step::Kind::rearrange) || transform.recipe.groups > 1)
      transform.evidence += ", with rows or columns regrouped";
    if (transform.recipe.has(Step::Kind::compute)) transform.evidence += ", after some arithmetic";
    transform.is_arranged = true;
    if (link.is_sure()) repairs_.try_emplace(link.transform, repair);
    for (const Weight* target : link.targets)
      layers_.try_emplace(target->layer, &link.from(), repair);
    link.transform = std::make_shared<const Transform>(std::move(transform));
    mark_settled(found_.emplace_back(std::move(link)));
  }

  void mark_settled(const Link& link) {
    if (link.original == nullptr) settled_.insert(link.sources.begin(), link.sources.end());
    settled_.insert(link.targets.begin(), link.targets.end());
  }

  bool is_comparable(const Link& link) const {
    const auto are_in = [&](const std::vector<Weight*>& weights, const ValueIndex& side) {
      return std::ranges::all_of(weights, [&](const Weight* weight) {
        return side.has(weight) && weight->dtype() == weights[0]->dtype();
      });
    };
    return are_in(link.sources, sides_[0]) && are_in(link.targets, sides_[1]) &&
           !link.recipe().has(Step::Kind::resize) && !link.transform->is_misfit;
  }

  bool ends_agree(const Link& link) const {
    const Tolerance tolerance = tolerance_of(*link.sources[0], *link.targets[0]);
    return tolerance.allows(sides_[0].ends(link.sources[0]).first,
                            sides_[1].ends(link.targets[0]).first) &&
           tolerance.allows(sides_[0].ends(link.sources.back()).last,
                            sides_[1].ends(link.targets.back()).last);
  }

  bool try_repair(const Link& link, const Repair& repair) {
    Recipe recipe = link.recipe();
    if (repair) repair(recipe, link);
    const Likeness likeness = likeness_under(link, recipe);
    if (likeness == Likeness::constant || (likeness == Likeness::close && link.is_sure()))
      alike_.insert(link.targets[0]);
    // Two candidates may both be close to the target, and so that only shows a sure link's layout.
    const bool shows = likeness == Likeness::same ||
                       (likeness == Likeness::close && link.is_sure() && link.to().is_matrix());
    if (shows)
      settle(link, repair, likeness == Likeness::same ? same_values : "nearly the same values");
    if (likeness == Likeness::same) ++equal_;
    return shows;
  }

  /// Whether a repair is arithmetic between two models of one code base. That is no difference of
  /// layout, but a change that someone has made to the source.
  bool is_edited(const Link& link, const Repair& repair) const {
    Recipe recipe = link.recipe();
    repair(recipe, link);
    const auto keeps_name = [](const Link& one) { return one.transform->has_same_name; };
    return recipe.has(Step::Kind::compute) && keeps_name(link) &&
           10 * std::ranges::count_if(links_, keeps_name) >= 9 * std::ssize(links_);
  }

  /// Settles a link whose values agree, as they are or after a repair.
  void confirm(const Link& link, bool repairs) {
    const auto are_open = [&](const std::vector<Weight*>& side) {
      return std::ranges::all_of(side, [&](const Weight* one) { return is_open(one); });
    };
    if (!is_comparable(link) || !are_open(link.targets) || !are_open(link.sources)) return;
    if (!repairs) {
      if (ends_agree(link)) try_repair(link, {});
      return;
    }
    const auto known = repairs_.find(link.transform);
    if ((known != repairs_.end() && try_repair(link, known->second)) ||
        alike_.contains(link.targets[0]))
      return;
    // Where most values differ, one failure stands for all blocks.
    const bool is_likely = ends_agree(link) || (link.is_sure() && 4 * equal_ > links_.size());
    if (!is_likely &&
        ((!link.is_sure() && equal_ == 0) || !failed_.insert(link.transform.get()).second))
      return;
    const Diagnosis diagnosis = diagnose(link);
    if (diagnosis.repair && !is_edited(link, diagnosis.repair) &&
        try_repair(link, diagnosis.repair))
      return;
    // Under one name, values that only resemble each other are those of a fine-tune.
    const bool is_computed = diagnosis.is_correlated && !link.transform->has_same_name &&
                             merge_of(*link.sources[0]->entry) == nullptr;
    if (!diagnosis.repair && (diagnosis.is_scrambled || is_computed || ends_agree(link)))
      derived_.insert(link.targets[0]);
  }

  void find_source_of(Weight* target, bool repairs) {
    if (!is_open(target) || alike_.contains(target)) return;
    const Ends& ends = sides_[1].ends(target);
    const std::vector<Weight*> lookalikes =
        sides_[0].starting_with(ends.first, target->dtype(), [&](const Weight& source) {
          return source.entry->tensor.elements() == target->entry->tensor.elements() &&
                 tolerance_of(source, *target).allows(sides_[0].ends(&source).last, ends.last);
        });
    Links same;
    for (Weight* source : lookalikes) {
      // A source serves again by way of the target that it served first.
      const auto first = std::ranges::find_if(
          found_, [&](const Link& link) { return link.is_single() && link.sources[0] == source; });
      if (!is_open(source) && (first == found_.end() || repairs)) continue;
      Weight* from = is_open(source) ? source : first->targets[0];
      for (Recipe& layout : layouts_between(*from, *target)) {
        Link link = link_of({from}, {target}, std::move(layout));
        const Repair repair = repairs && lookalikes.size() == 1 ? diagnose(link).repair : Repair();
        if (repair && try_repair(link, repair)) return;
        if (repairs || likeness_under(link, link.recipe()) != Likeness::same) continue;
        if (from != source) link = {{source}, {target}, link.transform, 0, from};
        same.push_back(std::move(link));
        break;
      }
    }
    // A source that has served already gives way to one that has not.
    if (std::ranges::count(same, nullptr, &Link::original) == 1)
      std::erase_if(same, [](const Link& link) { return link.original != nullptr; });
    if (same.size() != 1 &&
        (same.empty() || std::ranges::count(same, nullptr, &Link::original) > 0))
      return;
    ++equal_;
    settle(std::move(same[0]));
  }

  /// Looks on the other side for the tensors that `fused` is made of.
  void find_parts_of(Weight* fused, std::size_t side) {
    if (!is_open(fused)) return;
    const std::optional<FusedParts> found = find_fused_parts(
        fused->entry->tensor, sides_[1 - side], [&](const Weight& part) { return is_open(&part); });
    if (!found) return;
    Recipe recipe{.axis = found->axis, .sizes = found->sizes};
    // A transpose is its own inverse, so the same steps serve in both directions.
    (side == 0 ? recipe.after : recipe.before) = found->transposes;
    settle(side == 0 ? link_of({fused}, found->weights, recipe)
                     : link_of(found->weights, {fused}, recipe));
  }

  /// Some tables of positions start with a few rows that the other side does without.
  void find_longer_source_of(Weight* target) {
    const Shape& shape = target->shape();
    if (!is_open(target) || !any_of(target->layer->concepts, is::position)) return;
    for (Weight* source : sides_[0].weights()) {
      if (!is_open(source) || source->shape().size() != shape.size() || source->shape() == shape ||
          !std::ranges::equal(source->shape(), shape, std::greater_equal()) ||
          !tolerance_of(*source, *target)
               .allows(sides_[0].ends(source).last, sides_[1].ends(target).last))
        continue;
      std::vector<std::string> starts;
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        starts.push_back(formatted("{}:", source->shape()[axis] - shape[axis]));
      if (try_repair(link_of({source}, {target},
                             {{{{Step::Kind::slice, "slice < " + joined(starts, ",")}}}}),
                     {}))
        return;
    }
  }

  /// A source may hold a layer twice, trained and frozen. A fresh target then has the values of the
  /// frozen copy, but the name of the trained one. So values overrule a name only if they have also
  /// found a place for the source of that name.
  void prefer_trained_copies() {
    std::unordered_map<const Weight*, Link*> by_target;
    for (Link& link : links_) {
      if (link.is_sure()) by_target[link.targets[0]] = &link;
    }
    std::erase_if(found_, [&](const Link& link) {
      const auto named = by_target.find(link.targets[0]);
      if (named == by_target.end() || !is_open(named->second->sources[0]) ||
          (!named->second->transform->has_same_name && link.original == nullptr))
        return false;
      const Question question{
          "the target holds the values of other tensors of the source; names were followed"};
      named->second->own_transform().questions.push_back(question);
      layers_.erase(link.targets[0]->layer);
      alike_.insert(link.targets[0]);
      return true;
    });
    settled_.clear();
    for (const Link& link : found_) mark_settled(link);
    // Names may not have chosen between the two copies.
    const auto within_copy = [](const Weight* weight) {
      const std::string_view name = weight->entry->name;
      return name.substr(std::min(name.find_first_of(separators), name.size()));
    };
    std::unordered_set<std::string_view> unused;
    for (const Weight* weight : sides_[0].weights()) {
      if (is_open(weight) && weight->layer->is_matrix() &&
          weight->layer->path.size() + within_copy(weight).size() > weight->entry->name.size())
        unused.insert(within_copy(weight));
    }
    for (Link& link : found_) {
      if (!by_target.contains(link.targets[0]) && unused.contains(within_copy(link.sources[0])))
        link.own_transform().questions.push_back(
            {"the source has these layers twice, and the target's values chose the copy. To take "
             "the other, select it with --root"});
    }
  }

  /// Puts what the values showed in the place of what names suggested.
  void merge() {
    for (const Link& link : links_) link.mark_taken(false);
    std::erase_if(links_, [&](const Link& link) {
      const auto shown = layers_.find(&link.to());
      const auto is_settled = [&](const Weight* weight) { return !is_open(weight); };
      // The values may have shown another order of the parts, which the bias then takes too.
      return std::ranges::any_of(link.sources, is_settled) ||
             std::ranges::any_of(link.targets, is_settled) ||
             (shown != layers_.end() && !link.is_single() && link.targets[0]->leaf == Leaf::bias) ||
             (shown != layers_.end() && shown->second.first != &link.from() &&
              link.from().is_matrix() == link.to().is_matrix() && !link.from().is_bare &&
              link.from().has(Leaf::weight));
    });
    const bool are_mostly_equal =
        std::cmp_greater(equal_, std::ranges::count_if(links_, &Link::is_sure));
    for (Link& link : links_) {
      if (!link.is_sure()) continue;
      if (derived_.contains(link.targets[0]) && are_mostly_equal) {
        link.cast_doubt(
            "the target's values seem to be made from these, but in a way that is not known");
        continue;
      }
      if (are_mostly_equal && is_comparable(link) && !alike_.contains(link.targets[0]) &&
          merge_of(*link.sources[0]->entry) == nullptr)
        link.own_transform().questions.emplace_back().text =
            "most tensors hold the same values on both sides, but not these";
      follow(link);
    }
    for (const Link& link : std::exchange(links_, found_)) add(links_, link);
    for (const Link& link : found_) link.mark_taken(true);
    for (const Link& link : found_) link_rest_of_layers(link);
  }

  /// A link whose own values show nothing is laid out as its layer's weight is, or as in other
  /// blocks.
  void follow(Link& link) const {
    const auto layer = layers_.find(&link.to());
    const auto block = repairs_.find(link.transform);
    const bool is_bias = link.targets[0]->leaf == Leaf::bias && layer != layers_.end() &&
                         layer->second.first == &link.from();
    if (!is_bias && block == repairs_.end()) return;
    const Repair& repair = is_bias ? layer->second.second : block->second;
    Recipe recipe = link.recipe();
    if (repair && !link.transform->is_arranged) repair(recipe, link);
    Transform& transform = link.own_transform();
    transform.recipe = std::move(recipe);
    transform.is_arranged = true;
  }

  /// A bias of zeros shows nothing, and goes where its weight went.
  void link_rest_of_layers(const Link& shown) {
    for (const Leaf leaf : std::span(leaves).subspan(1)) {
      Link link = shown;
      Sides<Part> parts;
      for (const std::size_t side : {0, 1}) {
        std::vector<Weight*>& weights = side == 0 ? link.sources : link.targets;
        parts[side] = {{}, leaf, weights.size() > 1 ? link.stacked : 0};
        for (Weight*& weight : weights)
          weight = &parts[side].layers.emplace_back(weight->layer)->at(leaf);
      }
      if (shown.original != nullptr || shown.targets[0]->leaf != Leaf::weight ||
          !std::ranges::all_of(link.sources, &Weight::is_free) ||
          !std::ranges::all_of(link.targets, &Weight::is_free))
        continue;
      const std::optional<Fit> found = fit(parts[0], parts[1]);
      if (!found) continue;
      link.transform =
          std::make_shared<const Transform>(Transform{found->recipe, std::string(same_values)});
      follow(link);
      add(links_, std::move(link));
    }
  }

  Sides<ValueIndex> sides_;
  Links& links_;
  Links found_;
  /// How many of them hold the very same values.
  std::size_t equal_ = 0;
  std::unordered_set<const Weight*> settled_;
  /// The repair that a transform needed, for the other blocks that share it.
  std::map<std::shared_ptr<const Transform>, Repair> repairs_;
  /// By a layer of the target: the layer whose values it has, and the repair that it needed.
  std::unordered_map<const Layer*, std::pair<const Layer*, Repair>> layers_;
  std::unordered_set<const Transform*> failed_;
  /// Targets of links whose values are alike but show no layout, and of those whose values are
  /// made from the source's in some other way.
  std::unordered_set<const Weight*> alike_;
  std::unordered_set<const Weight*> derived_;
};

bool has_values(const Model& model) {
  return !model.layers().empty() && model.layers()[0]->main().entry->tensor.has_values();
}

}  // namespace

void link_by_content(const Model& source, const Model& target, Links& links,
                     const JobOptions& job) {
  if (!has_values(source) || !has_values(target)) return;
  ContentSearch(source, target, links, job, target.checkpoint().entries().size() > most_checked)
      .run();
}

}  // namespace tensorgraft::matching
