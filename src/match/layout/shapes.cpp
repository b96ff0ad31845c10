#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/format.h"
#include "base/units.h"
#include "checkpoint/facts.h"
#include "match/layout/layout.h"
#include "match/layout/positions.h"
#include "match/model/orientation.h"

namespace tensorgraft::matching {
namespace {

using Change = std::pair<std::int64_t, std::int64_t>;

/// The shape of one member, if the weight is a stack.
Shape member_shape(const Link& link, const std::vector<Weight*>& side) {
  const Shape& shape = side[0]->shape();
  const bool is_stack =
      side.size() == 1 &&
      (link.stacked > 0 || (shape.size() == 3 && any_of(side[0]->layer->concepts, is::expert)));
  return {shape.begin() + (is_stack ? 1 : 0), shape.end()};
}

bool is_square(const Link& link, const std::vector<Weight*>& side) {
  const Shape shape = member_shape(link, side);
  return shape.size() == 2 && shape[0] == shape[1];
}

/// The vocabularies that changed, each with the doubt whether its old rows lead the new ones.
std::map<Change, std::string> changed_vocabularies(const Pairs& pairs) {
  std::map<Change, std::string> changes;
  for (const Pair& pair : pairs) {
    const Weight& from = pair.source.first();
    const Weight& to = pair.target.first();
    if (!pair.verdict->is_resized || !pair.is_sure() || !from.layer->is_token_table() ||
        !to.layer->is_token_table() || from.shape()[1] != to.shape()[1] ||
        facts_of(*from.entry).length_is_data)
      continue;
    const auto [before, after] = Change(from.shape()[0], to.shape()[0]);
    const std::int64_t most_padding = std::min<std::int64_t>(256, before / 20);
    std::string& doubt = changes[{before, after}];
    if (before > after + most_padding)
      doubt = "the vocabulary shrank, so its tokens may be other ones";
  }
  return changes;
}

class Linker {
 public:
  Linker(const Checkpoint& source, const Checkpoint& target, const Pairs& pairs)
      : source_(source), target_(target), vocabularies_(changed_vocabularies(pairs)) {
    links.reserve(target.entries().size());
    for (const Pair& pair : pairs) {
      for (const auto& [from, to] : pair.verdict->leaves) link(pair, from, to);
    }
  }

  Links links;

 private:
  void link(const Pair& pair, Leaf from, Leaf to) {
    Link link{{}, {}, nullptr, pair.source.stacked + pair.target.stacked};
    for (Layer* layer : pair.source.layers) link.sources.push_back(&layer->at(from));
    for (Layer* layer : pair.target.layers) link.targets.push_back(&layer->at(to));
    const auto [known, is_new] = transforms_.try_emplace({pair.verdict.get(), from});
    if (is_new) {
      const Verdict& verdict = *pair.verdict;
      Transform transform{.evidence = verdict.evidence,
                          .doubt = verdict.doubt,
                          .has_same_name = verdict.has_same_name,
                          .has_assumed_role = verdict.has_assumed_role};
      const std::optional<Fit>& found = fits_.of({pair.source.layers, from, pair.source.stacked},
                                                 {pair.target.layers, to, pair.target.stacked});
      if (found) transform.recipe = found->recipe;
      if (!found && link.is_single()) resize(*link.sources[0], *link.targets[0], transform);
      if ((found || link.is_single()) && (!transform.is_misfit || pair.is_sure()))
        known->second = std::make_shared<const Transform>(std::move(transform));
    }
    link.transform = known->second;
    if (link.transform != nullptr) add(links, std::move(link));
  }

  void resize(const Weight& from, const Weight& to, Transform& transform) const {
    if (const auto step = stated_interpolation(source_, *from.entry, target_, *to.entry)) {
      transform.recipe.after = {{*step}};
      transform.evidence = "the sizes of images and patches in the settings";
      return;
    }
    const Shape before = signature_of(from);
    const Shape after = signature_of(to);
    const auto vocabulary = vocabularies_.find({before[0], after[0]});
    transform.is_misfit =
        vocabulary == vocabularies_.end() || to.shape().size() > 2 ||
        from.shape().size() != to.shape().size() ||
        !std::equal(before.begin() + 1, before.end(), after.begin() + 1, after.end()) ||
        !(to.layer->is_token_table() || to.layer->is_output_layer());
    transform.recipe.before = {steps_to_orient(from, to)};
    if (transform.is_misfit) return;
    transform.recipe.after = {{resize_step(to.shape())}};
    transform.evidence = formatted("a vocabulary of {} that now has {}", with_commas(before[0]),
                                   with_commas(after[0]));
    if (transform.doubt.empty()) transform.doubt = vocabulary->second;
    transform.questions.push_back(
        {"unless graft --vocab moves them by token, rows keep their places, which is right only if "
         "the old tokens kept their ids"});
  }

  const Checkpoint& source_;
  const Checkpoint& target_;
  Fits fits_;
  std::map<Change, std::string> vocabularies_;
  std::map<std::pair<const Verdict*, Leaf>, std::shared_ptr<const Transform>> transforms_;
};

/// A square matrix looks the same transposed, so it is transposed when the other matrices of its
/// stack are. Names from two frameworks are evidence enough.
void orient_square_matrices(Links& links) {
  const auto group_of = [](const Link& link) {
    return std::tuple(stack_of(link.from()), link.to().weight_word,
                      link.stacked > 0 || link.targets[0]->shape().size() > 2);
  };
  const auto joins_matrices = [](const Link& link) {
    return link.targets[0]->leaf == Leaf::weight && link.from().is_matrix() &&
           !link.transform->is_misfit && member_shape(link, link.sources).size() == 2 &&
           member_shape(link, link.targets).size() == 2 && !is_table(link.from()) &&
           !is_table(link.to());
  };
  const auto has_square = [](const Link& link) {
    const bool is_join = !link.recipe().sizes.empty() && link.recipe().before.size() != 1;
    return is_square(link, is_join ? link.targets : link.sources);
  };
  // For each group: whether its sure matrices that are not square are transposed.
  std::map<std::tuple<Stack, std::string_view, bool>, std::set<bool>> transposes;
  std::vector<Link*> squares;
  std::map<const Transform*, bool> is_for_squares;
  for (Link& link : links) {
    if (link.from().is_orientation_stated || link.to().is_orientation_stated) continue;
    const auto [known, is_new] = is_for_squares.try_emplace(link.transform.get());
    if (is_new && joins_matrices(link)) {
      known->second = has_square(link);
      if (!known->second && link.is_sure())
        transposes[group_of(link)].insert(link.recipe().has(Step::Kind::permute));
    }
    if (known->second) squares.push_back(&link);
  }
  std::map<std::shared_ptr<const Transform>, std::shared_ptr<const Transform>> changed;
  for (Link* link : squares) {
    const Layer& from = link->from();
    const Layer& to = link->to();
    const bool is_unknown =
        (from.orientation == Orientation::unknown) != (to.orientation == Orientation::unknown) ||
        (from.is_bare != to.is_bare && any_of(to.concepts, is::expert));
    const bool is_assumed =
        from.is_orientation_assumed || to.is_orientation_assumed || any_of(to.concepts, is::expert);
    if (!is_unknown && (habit_of(from) != habit_of(to) || !is_assumed)) continue;
    const std::set<bool>& seen = transposes[group_of(*link)];
    if (seen.size() > 1 || (seen.empty() && is_unknown)) {
      link->cast_doubt("it is square, and nothing shows whether it needs a transpose as well");
    } else if (seen.contains(true) != link->recipe().has(Step::Kind::permute)) {
      std::shared_ptr<const Transform>& known = changed[link->transform];
      if (known == nullptr) {
        const Recipe recipe = with_square_transposed(*link);
        link->own_transform().recipe = recipe;
        known = link->transform;
      }
      link->transform = known;
    }
  }
}

}  // namespace

Recipe with_square_transposed(const Link& link) {
  Recipe recipe = link.recipe();
  const bool is_source = recipe.before.size() == 1 && is_square(link, link.sources);
  if (!is_source && (recipe.after.size() > 1 || !is_square(link, link.targets))) return recipe;
  const bool are_stacks =
      link.stacked == 0 && (is_source ? link.sources : link.targets)[0]->shape().size() == 3;
  const Step transpose = permute_step(are_stacks ? Shape{0, 2, 1} : Shape{1, 0});
  Steps& steps = is_source ? recipe.before[0] : recipe.after[0];
  if (std::erase(steps, transpose) == 0)
    steps.insert(is_source ? steps.begin() : steps.end(), transpose);
  return recipe;
}

Links links_for(const Checkpoint& source, const Checkpoint& target, const Pairs& pairs) {
  Links links = Linker(source, target, pairs).links;
  orient_square_matrices(links);
  for (Link& link : links) {
    const Entry& from = *link.sources[0]->entry;
    const Entry& to = *link.targets[0]->entry;
    if (facts_of(from).is_derived != facts_of(to).is_derived)
      link.own_transform().doubt =
          "an exporter computed one of them from weights, so it may hold something else, such as 1 "
          "+ weight";
  }
  return links;
}

}  // namespace tensorgraft::matching
