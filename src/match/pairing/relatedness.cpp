#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/labels.h"
#include "match/model/numbered.h"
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

  /// Whether it covers that share of the layers, leaving `before` covered ones out of the count.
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

  /// Whether the blocks that have a covered matrix also have many that are not covered.
  bool has_partial_blocks() const {
    if (open == 0) return false;
    std::unordered_map<std::string_view, Sides<std::size_t>> by_block;
    for (const Layer* layer : layers_) {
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

/// Whether the paths differ in the name of one node, such as a task's head, beside which another
/// has kept its name and the same layer. `kept` is sorted.
bool is_other_member(std::string_view from, std::string_view to,
                     std::span<const std::string_view> kept) {
  constexpr std::ptrdiff_t most_siblings = 256;
  const std::size_t tail = common_tail(from, to, separators);
  if (tail == 0 || tail >= std::min(from.size(), to.size())) return false;
  const Sides<std::string_view> nodes{from.substr(0, from.size() - tail - 1),
                                      to.substr(0, to.size() - tail - 1)};
  const std::string_view parent = nodes[0].substr(0, leaf_start(nodes[0]));
  const bool is_lettered = nodes[0].size() == nodes[1].size() && is_letter(nodes[0].back()) &&
                           nodes[0].starts_with(nodes[1].substr(0, nodes[1].size() - 1));
  if (parent != nodes[1].substr(0, leaf_start(nodes[1])) ||
      (!is_lettered && !have_own_words(meaning_of(nodes[0]), meaning_of(nodes[1]))))
    return false;
  const auto first = std::ranges::lower_bound(kept, parent);
  return std::any_of(
      first, first + std::min(kept.end() - first, most_siblings), [&](std::string_view path) {
        return path.starts_with(parent) && path.ends_with(from.substr(nodes[0].size())) &&
               leaf_start(path.substr(0, path.size() - tail - 1)) == parent.size();
      });
}

/// Among layers that kept their names, one with a name of its own may be another layer.
void doubt_renamed_layers(const Sides<Scope>& models, Pairs& pairs, bool share_names,
                          bool is_rest_explained) {
  const auto is_plain = [](const Pair& pair) {
    return pair.source.layers[0]->path == pair.target.layers[0]->path &&
           !pair.source.first().entry->facts;
  };
  if (std::ranges::all_of(pairs, is_plain)) return;
  Sides<std::unordered_set<std::string_view>> paths;
  for (const std::size_t side : {0, 1}) {
    for (const Layer* layer : models[side].layers) paths[side].insert(layer->path);
  }
  const auto label_of = [](const Part& part) { return chosen_label(*part.first().entry); };
  const bool are_labels_kept = std::ranges::any_of(pairs, [&](const Pair& pair) {
    return !label_of(pair.source).empty() && label_of(pair.source) == label_of(pair.target);
  });
  std::vector<std::string_view> kept;
  std::ranges::copy_if(paths[0], std::back_inserter(kept),
                       [&](std::string_view path) { return paths[1].contains(path); });
  std::ranges::sort(kept);
  for (Pair& pair : pairs) {
    const Layer& from = *pair.source.layers[0];
    const Layer& to = *pair.target.layers[0];
    if (are_labels_kept &&
        have_other_labels(*pair.source.first().entry, *pair.target.first().entry))
      pair.cast_doubt("the two layers have different names, though others kept theirs");
    if (share_names && is_other_member(from.path, to.path, kept))
      pair.cast_doubt(
          "its siblings kept their names, so one with another name may serve another task");
    if (pair.verdict->has_same_name) continue;
    const Sides<Meaning> meanings{meaning_of(from.path), meaning_of(to.path)};
    const bool is_renamed = have_own_words(meanings[0], meanings[1]);
    const bool is_head = any_of(from.concepts | to.concepts, is::head) && !to.scores_tokens &&
                         from.is_matrix() && std::ranges::count(meanings, Meaning()) == 0;
    if (!pair.verdict->rests_on_names && share_names &&
        (!is_rest_explained || is_renamed || is_head))
      pair.cast_doubt("only the shape speaks for it, among layers that kept their names");
    // The number in `task2` may be a name, unlike that of a place in a list.
    const std::string_view own = from.path.substr(leaf_start(
        from.path.substr(0, std::ranges::mismatch(from.path, to.path).in1 - from.path.begin())));
    if (hash_without_numbers(from.path) == hash_without_numbers(to.path) &&
        (paths[0].contains(to.path) || paths[1].contains(from.path)) &&
        !pair.verdict->is_in_block &&
        ((!own.empty() && !is_digit(own[0]) && from.is_token_table() &&
          facts_of(*from.main().entry).label.empty()) ||
         !meaning_of(own.substr(0, own.find_first_of(separators))).words.empty()))
      pair.cast_doubt("a layer of the same name and another number may be meant");
    const auto is_lone_matrix = [](const Layer& layer) {
      return layer.main().shape().size() == 2 && !layer.has(Leaf::bias) &&
             !any_of(layer.concepts, is::position | is::class_token | is::stem);
    };
    if (!pair.verdict->is_in_block && is_lone_matrix(from) && is_lone_matrix(to) && is_renamed)
      pair.cast_doubt("a table with another name may hold the rows of another feature");
  }
}

}  // namespace

std::string check_relatedness(const Sides<Scope>& models, Pairs& pairs) {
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

  const bool has_partial_blocks = sources.has_partial_blocks() || targets.has_partial_blocks();
  // The same names may hold a model whose every block has gained a part.
  if (share_names &&
      (!has_partial_blocks || sources.reaches(nearly_all) || targets.reaches(nearly_all))) {
    doubt_renamed_layers(
        models, pairs, true,
        sources.reaches(most, named[0].covered) || targets.reaches(most, named[1].covered));
    return "";
  }
  std::string objection;
  if (!sources.reaches(most) && !targets.reaches(most)) {
    objection = "a few shapes agree, but too few to tell from chance";
  } else if (!(sources.reaches(most) && sources.has_input()) &&
             !(targets.reaches(most) && targets.has_input())) {
    objection =
        "many shapes agree, but not those that take the input, so the models seem unrelated";
  } else if (has_partial_blocks) {
    objection = "many shapes agree, but the blocks differ inside, so the models seem unrelated";
  }
  const auto keeps_name = [](const Pair& pair) {
    return pair.source.first().entry->name == pair.target.first().entry->name;
  };
  if (std::ranges::any_of(pairs, keeps_name)) doubt_renamed_layers(models, pairs, false, true);
  if (pairs.empty()) return "";
  if (!objection.empty()) pairs.clear();
  return objection;
}

}  // namespace tensorgraft::matching
