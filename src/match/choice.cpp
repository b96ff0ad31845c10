#include "match/choice.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <span>

#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::matching {
namespace {

/// Above this, options are not compared each with each.
constexpr std::size_t most_compared = 96;

/// Models disagree on the order of these, so no order may give one to a layer without the role.
constexpr Concepts roles = is::qkv | is::gate | is::shortcut;

/// Nor do they define the parts of a block in the order in which those run.
constexpr Concepts sublayers = is::attention | is::feed_forward;

using Comparison = std::optional<int> (*)(std::string_view, std::string_view);

/// The options in the one order that `compare` allows. Empty when it leaves any choice.
Options ordered(Options options, Comparison compare) {
  const auto precedes = [&](const Option* a, const Option* b) {
    return compare(a->path, b->path).value_or(0) < 0;
  };
  std::map<const Option*, std::ptrdiff_t> earlier;
  if (options.size() <= most_compared && compare != compare_by_number) {
    for (const Option* option : options) {
      earlier[option] = std::ranges::count_if(
          options, [&](const Option* other) { return other != option && precedes(other, option); });
    }
    std::ranges::sort(options, {}, [&](const Option* option) { return earlier[option]; });
  } else {
    const auto are_unrelated = [&](const Option* a, const Option* b) {
      return !compare(a->path, b->path);
    };
    if (std::ranges::adjacent_find(options, are_unrelated) != options.end()) return {};
    std::ranges::sort(options, natural_less, &Option::path);
  }
  for (std::size_t i = 1; i < options.size(); ++i) {
    if (!precedes(options[i - 1], options[i])) return {};
  }
  return options;
}

/// Empty when the file keeps no order, or one that the names contradict.
Options as_defined(Options options) {
  if (!options[0]->position) return {};
  std::ranges::sort(options, {}, &Option::position);
  for (std::size_t i = 1; i < options.size(); ++i) {
    if (compare_by_meaning(options[i - 1]->path, options[i]->path).value_or(0) > 0 ||
        any_of(options[i - 1]->meaning.concepts ^ options[i]->meaning.concepts, sublayers)) {
      return {};
    }
  }
  return options;
}

/// What tells a layer from its siblings. A norm after attention is not attention's norm.
Concepts telling(Concepts concepts) {
  if (all_of(concepts, is::norm | is::after)) concepts &= ~(is::attention | is::feed_forward);
  if (any_of(concepts, is::qkv)) concepts |= is::attention;
  return concepts & ~is::norm;
}

class Chooser {
 public:
  Chooser(Options& sources, Options& targets, const Hints& hints)
      : sources_(sources), targets_(targets), hints_(hints) {}

  std::vector<Pairing> run() {
    while (!sources_.empty() && !targets_.empty()) {
      const std::size_t before = chosen_.size();
      for (const auto step : {&Chooser::by_numbers, &Chooser::by_same_layer, &Chooser::by_context,
                              &Chooser::by_same_words, &Chooser::by_running_order,
                              &Chooser::by_shared_words, &Chooser::by_same_path, &Chooser::by_bias,
                              &Chooser::by_definition_order, &Chooser::by_elimination}) {
        (this->*step)();
        if (chosen_.size() > before) break;
      }
      if (chosen_.size() == before) break;
      remove_chosen(before);
    }
    return std::move(chosen_);
  }

 private:
  static bool may_pair(const Option& source, const Option& target) {
    return !contradict(source.meaning.concepts, target.meaning.concepts);
  }

  void remove_chosen(std::size_t from) {
    Options taken;
    for (const Pairing& choice : std::span(chosen_).subspan(from))
      taken.insert(taken.end(), {choice.source, choice.target});
    std::ranges::sort(taken);
    for (Options* side : {&sources_, &targets_})
      std::erase_if(*side, [&](auto* option) { return std::ranges::binary_search(taken, option); });
  }

  /// All or none.
  void pair_in_order(const Options& sources, const Options& targets, Reason reason) {
    if (sources.empty() || sources.size() != targets.size()) return;
    const auto biased = [](const Options& side) {
      return std::ranges::count(side, true, &Option::has_bias);
    };
    const bool keep_biases = biased(sources) == biased(targets);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (!may_pair(*sources[i], *targets[i]) ||
          (keep_biases && sources[i]->has_bias != targets[i]->has_bias) ||
          any_of(sources[i]->meaning.concepts ^ targets[i]->meaning.concepts, roles)) {
        return;
      }
    }
    for (std::size_t i = 0; i < sources.size(); ++i)
      chosen_.push_back({sources[i], targets[i], reason});
  }

  bool are_level() const { return sources_.size() > 1 && sources_.size() == targets_.size(); }

  void by_numbers() {
    if (!are_level()) return;
    pair_in_order(ordered(sources_, compare_by_number), ordered(targets_, compare_by_number),
                  Reason::numbers);
  }

  /// A tensor whose last word is not in the lexicon is a layer of its own, so `fc.matrix` is `fc`.
  void by_same_layer() {
    const auto is_tensor_of = [](const Option* tensor, const Option* layer) {
      return leaf_start(tensor->path) == layer->path.size() + 1 &&
             tensor->path.starts_with(layer->path);
    };
    if (!are_level()) return;
    std::array sides{sources_, targets_};
    for (Options& side : sides) std::ranges::sort(side, natural_less, &Option::path);
    if (std::ranges::equal(sides[0], sides[1], is_tensor_of) ||
        std::ranges::equal(sides[1], sides[0], is_tensor_of)) {
      for (std::size_t i = 0; i < sides[0].size(); ++i)
        chosen_.push_back({sides[0][i], sides[1][i], Reason::same_words});
    }
  }

  void by_same_words() {
    std::map<std::pair<Concepts, std::vector<std::string>>, std::array<Options, 2>> groups;
    for (const Option* source : sources_)
      groups[{telling(source->meaning.concepts), source->meaning.words}][0].push_back(source);
    for (const Option* target : targets_)
      groups[{telling(target->meaning.concepts), target->meaning.words}][1].push_back(target);
    for (const auto& [words, sides] : groups) {
      if (sides[0].size() != sides[1].size() || (words.first == 0 && words.second.empty()))
        continue;
      pair_in_order(ordered(sides[0], compare_by_number), ordered(sides[1], compare_by_number),
                    Reason::same_words);
    }
  }

  /// The same path, or the same last segment of several words. Numbers may have shifted, so only
  /// names without any.
  void by_same_path() {
    pair_mutual_best(
        [](const Option& a, const Option& b) {
          const std::string_view own = a.path.substr(leaf_start(a.path));
          if (a.path == b.path) return std::ranges::none_of(a.path, is_digit);
          return own == b.path.substr(leaf_start(b.path)) && contains(own, "_") &&
                 std::ranges::none_of(own, is_digit) && !any_of(a.meaning.concepts, is::norm);
        },
        Reason::same_words);
  }

  /// Pairs each two that score higher with each other than either does with any other.
  template <typename Score>
  void pair_mutual_best(const Score& score, Reason reason) {
    if (sources_.size() * targets_.size() > most_compared * most_compared) return;
    const auto sole_best = [](const Options& options, const auto& score_of) {
      const Option* best = nullptr;
      int highest = 0;
      for (const Option* option : options) {
        const int points = score_of(*option);
        if (points >= highest) best = points > highest ? option : nullptr;
        highest = std::max(highest, points);
      }
      return best;
    };
    const auto points = [&](const Option& source, const Option& target) {
      return may_pair(source, target) ? static_cast<int>(score(source, target)) : 0;
    };
    for (const Option* source : sources_) {
      const Option* target = sole_best(targets_, [&](auto& one) { return points(*source, one); });
      if (target != nullptr &&
          sole_best(sources_, [&](auto& one) { return points(one, *target); }) == source) {
        chosen_.push_back({source, target, reason});
      }
    }
  }

  void by_context() {
    if (hints_.belong_together) pair_mutual_best(hints_.belong_together, Reason::context);
  }

  void by_running_order() {
    if (!are_level()) return;
    pair_in_order(ordered(sources_, compare_by_meaning), ordered(targets_, compare_by_meaning),
                  Reason::running_order);
  }

  void by_shared_words() {
    pair_mutual_best(
        [](const Option& a, const Option& b) { return overlap(a.meaning, b.meaning).first; },
        Reason::shared_words);
  }

  void by_bias() {
    if (!are_level()) return;
    pair_mutual_best([](const Option& a, const Option& b) { return a.has_bias == b.has_bias; },
                     Reason::bias);
  }

  /// Two files may list like things in any order, so one side at least must be a true sequence.
  void by_definition_order() {
    if (!are_level()) return;
    Options sources = ordered(sources_, compare_by_meaning);
    Options targets = ordered(targets_, compare_by_meaning);
    if (sources.empty() && targets.empty() && !hints_.are_in_step) return;
    pair_in_order(sources.empty() ? as_defined(sources_) : sources,
                  targets.empty() ? as_defined(targets_) : targets, Reason::definition_order);
  }

  void by_elimination() {
    pair_mutual_best([](const Option&, const Option&) { return 1; }, Reason::elimination);
  }

  Options& sources_;
  Options& targets_;
  const Hints& hints_;
  std::vector<Pairing> chosen_;
};

}  // namespace

std::string_view name_of(Reason reason) {
  constexpr std::array names{"as many of this shape, in the order of their numbers",
                             "names that mean the same",
                             "the layers beside them",
                             "as many of this shape, in the order in which they run",
                             "the most alike names of this shape",
                             "the only ones of this shape with a bias, or without",
                             "as many of this shape, in the order of the files",
                             "the only ones of this shape left"};
  return names.at(static_cast<std::size_t>(reason));
}

std::pair<int, int> overlap(const Meaning& a, const Meaning& b) {
  int shared = 0;
  for (const std::string& word : a.words)
    shared += std::ranges::binary_search(b.words, word) ? 1 : 0;
  const int all = static_cast<int>(a.words.size() + b.words.size()) - shared;
  return {shared + std::popcount(telling(a.concepts) & telling(b.concepts)),
          all + std::popcount(telling(a.concepts) | telling(b.concepts))};
}

std::vector<Pairing> choose(Options& sources, Options& targets, const Hints& hints) {
  return Chooser(sources, targets, hints).run();
}

}  // namespace tensorgraft::matching
