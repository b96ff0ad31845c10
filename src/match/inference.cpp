#include "match/inference.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "match/blocks.h"
#include "match/caveats.h"
#include "match/content.h"
#include "match/form.h"
#include "match/namesakes.h"
#include "match/vocabulary.h"

namespace tensorgraft::matching {
namespace {

bool counts(const Layer* layer) {
  return !layer->is_buffer() && !any_of(layer->concepts, is::adapter);
}

/// Which layers of one side have a counterpart, even a doubtful one.
class Coverage {
 public:
  Coverage(const Model& model, const Links& links, std::vector<Weight*> Link::* side) {
    for (const Layer* layer : model.layers()) {
      is_covered_.resize(std::max(is_covered_.size(), layer->position + 1));
    }
    for (const Link& link : links) {
      for (const Weight* weight : link.*side) {
        if (!link.recipe->is_guess) is_covered_[weight->layer->position] = true;
      }
    }
    for (const Layer* layer : model.layers()) {
      if (!counts(layer)) continue;
      ++(is_covered_[layer->position] ? covered : open);
      convolves |= !layer->is_bare && layer->main().shape().size() > 2 &&
                   !any_of(layer->concepts, is::attention);
      if (takes_input(*layer)) {
        has_input = true;
        has_covered_input |= is_covered_[layer->position];
      }
    }
  }

  bool reaches(std::size_t percent) const { return 100 * covered >= percent * (covered + open); }
  /// Of what was open at `earlier`.
  bool reaches_since(const Coverage& earlier, std::size_t percent) const {
    return 100 * (covered - earlier.covered) >= percent * earlier.open;
  }

  std::size_t covered = 0;
  std::size_t open = 0;
  bool has_input = false;
  bool has_covered_input = false;
  bool convolves = false;

 private:
  /// A table, or a convolution over colours.
  static bool takes_input(const Layer& layer) {
    const Shape& shape = layer.main().shape();
    if (shape.size() == 2) return any_of(layer.concepts, is::embedding) && !layer.has(Leaf::bias);
    if (shape.size() < 4 || layer.is_bare) return false;
    const Shape signature = likely_form(layer.main()).signature();
    return signature.size() > 1 && signature[1] == 3;
  }

  std::vector<bool> is_covered_;
};

/// Shapes recur in models that have nothing to do with each other. So links by structure stand only
/// if they explain most of one side, and something of what it reads its input with.
void weigh_structure(Model& source, Model& target, Links& links, std::vector<std::string>& notes) {
  constexpr std::size_t nearly_all = 85;
  constexpr std::size_t most = 70;
  constexpr std::size_t some = 25;
  const Coverage named_sources(source, links, &Link::sources);
  const Coverage named_targets(target, links, &Link::targets);
  const bool share_names =
      named_targets.covered >= many_namesakes ||
      (named_targets.covered > 0 && (named_sources.reaches(some) || named_targets.reaches(some)));
  const std::size_t by_name = links.size();
  link_by_structure(source, target, links);
  const std::size_t by_structure = links.size();
  // Tokenizers of unrelated models are often of about one size.
  const auto are_alike = [&] {
    return Coverage(source, links, &Link::sources).reaches(nearly_all) &&
           Coverage(target, links, &Link::targets).reaches(nearly_all);
  };
  if (share_names || are_alike()) link_resized(source, target, share_names, links);

  const Coverage sources(source, links, &Link::sources);
  const Coverage targets(target, links, &Link::targets);
  if (share_names) {
    if (sources.reaches_since(named_sources, most) || targets.reaches_since(named_targets, most))
      return;
    for (Link& link : std::span(links).subspan(by_name, by_structure - by_name)) {
      if (!link.recipe->rests_on_words)
        link.cast_doubt("only the shape speaks for it, among layers that have no counterpart");
    }
    return;
  }
  // Sound comes in through convolutions that no shape gives away.
  const auto has_own_input = [](const Coverage& side, const Coverage& other) {
    return side.has_input ? !side.has_covered_input : side.convolves && !other.convolves;
  };
  const bool inputs_differ = has_own_input(sources, targets) && has_own_input(targets, sources);
  if ((sources.reaches(most) || targets.reaches(most)) && !inputs_differ) return;
  if (!links.empty()) {
    notes.emplace_back(
        inputs_differ ? "some shapes agree, but no embedding or first convolution does, so the "
                        "models seem unrelated"
                      : "a few shapes agree, but too few to tell from chance");
  }
  for (const Link& link : links) link.unbind();
  links.clear();
}

/// A bare matrix has no bias to show which way round it is. A square one is taken to be like the
/// others of its model, whose shapes show it.
void orient_bare_squares(Links& links) {
  const auto has_bare_side = [](const Link& link) {
    return link.recipe->sizes.empty() && link.targets[0]->shape().size() == 2 &&
           (link.sources[0]->layer->orientation == Orientation::unknown) !=
               (link.targets[0]->layer->orientation == Orientation::unknown) &&
           (link.sources[0]->layer->is_bare || link.targets[0]->layer->is_bare);
  };
  std::set<std::vector<std::vector<Step>>> layouts;
  for (const Link& link : links) {
    if (link.is_sure() && has_bare_side(link)) layouts.insert(link.recipe->before);
  }
  if (layouts.size() != 1 || layouts.begin()->at(0).size() > 1) return;
  for (Link& link : links) {
    if (link.recipe->doubt != doubt_about_squares || !has_bare_side(link)) continue;
    Recipe& recipe = link.own_recipe();
    recipe.before = *layouts.begin();
    recipe.doubt.clear();
    link.bind();
  }
}

/// A source serves a second target only as a copy of the first.
void doubt_unequal_repeats(Links& links) {
  std::vector<const Link*> firsts;
  for (Link& link : links) {
    if (!link.is_sure()) continue;
    const std::size_t place = (link.sources[0]->layer->position * leaf_count) +
                              static_cast<std::size_t>(link.sources[0]->leaf);
    firsts.resize(std::max(firsts.size(), place + 1));
    const Link* first = firsts[place];
    if (first == nullptr) {
      firsts[place] = &link;
    } else if (!first->recipe->sizes.empty() || first->recipe->before != link.recipe->before ||
               first->recipe->after != link.recipe->after) {
      link.cast_doubt("its source already serves another tensor, in another layout");
      first->bind();
    }
  }
}

}  // namespace

Links infer_links(Model& source, Model& target, const MatchOptions& options,
                  std::vector<std::string>& notes) {
  const auto has = [](const Model& model, Concepts concepts) {
    return std::ranges::any_of(
        model.layers(), [&](const Layer* layer) { return any_of(layer->concepts, concepts); });
  };
  if (const Layer* average = has(target, is::average) ? nullptr : source.set_averages_aside()) {
    notes.push_back(formatted(
        "the source also has moving averages, such as {}; to take those, select them with --root",
        in_quotes(average->main().entry->name)));
  }
  if (has(source, is::adapter) && !has(target, is::adapter))
    notes.emplace_back("the source has adapters that the target lacks; they are not merged in");

  Links links;
  links.reserve(target.checkpoint().entries().size());
  link_namesakes(source, target, links);
  std::vector<std::string> objections;
  weigh_structure(source, target, links, objections);
  orient_bare_squares(links);
  if (options.use_values) link_by_content(source, target, links, options.job);
  if (links.empty()) notes.insert(notes.end(), objections.begin(), objections.end());
  link_tied(source, target, links);
  doubt_unequal_repeats(links);
  add_caveats(target, links);
  return links;
}

}  // namespace tensorgraft::matching
