#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "checkpoint/labels.h"
#include "match/pairing/pairing.h"

namespace tensorgraft::matching {
namespace {

/// So many layers with the same names are no chance, however large the models.
constexpr std::size_t many_same_names = 20;
// Shares of a model's layers, in percent.
constexpr std::size_t nearly_all = 85;
constexpr std::size_t most = 70;
constexpr std::size_t some = 25;

bool convolves(const Layer* layer) {
  return layer->is_matrix() && !layer->is_bare && layer->main().shape().size() > 2 &&
         !any_of(layer->concepts, is::attention | is::expert | is::feed_forward);
}

bool takes_input(const Layer* layer) {
  constexpr std::int64_t colours = 3;
  if (!convolves(layer))
    return layer->is_token_table() ||
           (layer->is_matrix() && any_of(layer->concepts, is::stem) && !layer->is_bare);
  const Shape signature = signature_of(layer->main());
  return signature.size() > 1 && signature[1] == colours;
}

/// How much of one model some of the pairs explain.
class Coverage {
 public:
  template <typename Counts>
  Coverage(const Scope& model, const Pairs& pairs, Part Pair::* side, const Counts& counts)
      : layers_(model.layers), is_covered_(layers_.empty() ? 0 : layers_.back()->position + 1) {
    for (const Pair& pair : pairs) {
      for (const Layer* layer : (pair.*side).layers) {
        if (!pair.verdict->is_runner_up && counts(*pair.verdict))
          is_covered_[layer->position] = true;
      }
    }
    for (const Layer* layer : layers_) {
      if (layer->is_essential()) ++(has(layer) ? covered : open);
    }
  }

  /// Of the layers that `before` does not cover.
  bool reaches(std::size_t percent, std::size_t before = 0) const {
    return 100 * (covered - before) >= percent * (covered + open - before);
  }

  /// Whether it has a token table or the first convolution, if the model has any.
  bool has_input() const {
    for (const auto is_input : {takes_input, convolves}) {
      if (std::ranges::none_of(layers_, is_input)) continue;
      return std::ranges::any_of(layers_,
                                 [&](const Layer* one) { return has(one) && is_input(one); });
    }
    return true;
  }

  /// Whether the blocks that it reaches into have many matrices that it lacks.
  bool has_torn_blocks() const {
    std::unordered_map<std::string_view, Sides<std::size_t>> by_block;
    for (const Layer* layer : open > 0 ? layers_ : std::span<Layer* const>()) {
      std::size_t end = leaf_start(layer->path);
      while (end > 1 && !is_digit(layer->path[end - 2]))
        end = leaf_start(layer->path.substr(0, end - 1));
      if (layer->is_matrix() && end > 0) ++by_block[layer->path.substr(0, end)][has(layer) ? 1 : 0];
    }
    Sides<std::size_t> all{};
    for (const auto& [block, counts] : by_block) {
      if (counts[1] > 0) all = {all[0] + counts[0], all[1] + counts[1]};
    }
    return 4 * all[0] > all[1];
  }

  std::size_t covered = 0;
  std::size_t open = 0;

 private:
  bool has(const Layer* layer) const { return is_covered_[layer->position]; }

  std::span<Layer* const> layers_;
  std::vector<bool> is_covered_;
};

/// Among layers that kept their names, one with a name of its own may be another layer.
void doubt_strangers(Pairs& pairs, bool is_rest_explained) {
  const auto label_of = [](const Part& part) { return chosen_label(*part.first().entry); };
  const bool are_labels_kept = std::ranges::any_of(pairs, [&](const Pair& pair) {
    return !label_of(pair.source).empty() && label_of(pair.source) == label_of(pair.target);
  });
  for (Pair& pair : pairs) {
    const Layer& from = *pair.source.layers[0];
    const Layer& to = *pair.target.layers[0];
    if (are_labels_kept &&
        have_other_labels(*pair.source.first().entry, *pair.target.first().entry))
      pair.cast_doubt("the two layers have different names, though others kept theirs");
    if (pair.verdict->has_same_name) continue;
    if (!is_rest_explained && !pair.verdict->rests_on_names)
      pair.cast_doubt("only the shape speaks for it, among layers that have no counterpart");
    const auto is_lone_matrix = [](const Layer& layer) {
      return layer.main().shape().size() == 2 && !layer.has(Leaf::bias) &&
             !any_of(layer.concepts, is::position | is::class_token | is::stem);
    };
    if (!pair.verdict->is_in_block && is_lone_matrix(from) && is_lone_matrix(to) &&
        have_own_words(meaning_of(from.path), meaning_of(to.path)))
      pair.cast_doubt("a table with another name may hold the rows of another feature");
  }
}

}  // namespace

std::string test_kinship(const Sides<Scope>& models, Pairs& pairs) {
  const auto survey = [&](const auto& counts) {
    return Sides<Coverage>{Coverage(models[0], pairs, &Pair::source, counts),
                           Coverage(models[1], pairs, &Pair::target, counts)};
  };
  const auto named =
      survey([](const Verdict& one) { return one.has_same_name && !one.is_resized; });
  const auto misfit =
      survey([](const Verdict& one) { return one.has_same_name && one.is_resized; });
  const auto fitting =
      survey([](const Verdict& one) { return !one.is_resized && one.doubt.empty(); });
  // Blocks of one kind have some names in common in any two models.
  const std::size_t kept = named[1].covered;
  const bool share_names = (kept >= many_same_names ||
                            (kept > 0 && (named[0].reaches(some) || named[1].reaches(some)))) &&
                           100 * kept >= most * fitting[1].covered &&
                           misfit[1].covered <= std::max<std::size_t>(kept / 3, 1);
  const bool is_same_model =
      100 * (kept + misfit[1].covered) >= nearly_all * (kept + named[1].open);
  // The tokenizers of unrelated models are often of about one size.
  const bool may_be_resized = fitting[0].reaches(nearly_all) && fitting[1].reaches(nearly_all);
  std::erase_if(pairs, [&](const Pair& pair) {
    const auto [less, more] = std::minmax({pair.source.first().entry->tensor.elements(),
                                           pair.target.first().entry->tensor.elements()});
    return pair.verdict->is_resized && !share_names && !is_same_model &&
           !pair.verdict->is_in_block && (!may_be_resized || more - less > less / 20);
  });
  const auto [sources, targets] = survey([](const Verdict& /*any*/) { return true; });

  const bool are_torn = sources.has_torn_blocks() || targets.has_torn_blocks();
  // The same names may hold a model whose every block has gained a part.
  if (share_names && (!are_torn || sources.reaches(nearly_all) || targets.reaches(nearly_all))) {
    doubt_strangers(
        pairs, sources.reaches(most, named[0].covered) || targets.reaches(most, named[1].covered));
    return "";
  }
  std::string objection;
  if (!sources.reaches(most) && !targets.reaches(most)) {
    objection = "a few shapes agree, but too few to tell from chance";
  } else if (!(sources.reaches(most) && sources.has_input()) &&
             !(targets.reaches(most) && targets.has_input())) {
    objection =
        "many shapes agree, but not those that take the input, so the models seem unrelated";
  } else if (are_torn) {
    objection = "many shapes agree, but the blocks differ inside, so the models seem unrelated";
  }
  const auto keeps_name = [](const Pair& pair) {
    return pair.source.first().entry->name == pair.target.first().entry->name;
  };
  if (std::ranges::any_of(pairs, keeps_name)) doubt_strangers(pairs, true);
  if (pairs.empty()) return "";
  if (!objection.empty()) pairs.clear();
  return objection;
}

}  // namespace tensorgraft::matching
