#include "match/pairing/clues.h"

#include <algorithm>

#include "match/pairing/odds.h"

namespace tensorgraft::matching {
namespace {

/// Whether two layers are unlikely to have this shape by chance. Within blocks that correspond,
/// size does not matter, and a new head may well have as few classes as the old one.
bool is_rare(const Shape& signature, bool is_in_block, bool is_head) {
  const std::int64_t large = is_in_block ? 1 : (is_head ? 64 : 16);
  constexpr std::int64_t vocabulary = 20'000;
  if (signature.size() != 2) return signature.size() > 2 || signature[0] >= vocabulary;
  return signature[0] != signature[1] && std::min(signature[0], signature[1]) >= large;
}

/// What tells a layer from its siblings. A norm after attention is not attention's norm.
Concepts distinguishing_concepts(const Meaning& meaning) {
  Concepts concepts = meaning.concepts;
  if (all_of(concepts, is::norm | is::after)) concepts &= ~(is::attention | is::feed_forward);
  if (any_of(concepts, is::qkv)) concepts |= is::attention;
  if (any_of(concepts, is::gate | is::up | is::down)) concepts |= is::feed_forward;
  if (all_of(concepts, is::feed_forward | is::output)) concepts ^= is::output | is::down;
  if (std::ranges::count(meaning.words, "context") > 0) concepts |= is::text;
  return concepts;
}

}  // namespace

double odds_of_shapes(const Unit& source, const Unit& target, const Fit* fit, bool is_in_block) {
  const Layer& from = source.layer();
  const Layer& to = target.layer();
  double sum = is_in_block ? odds::in_paired_blocks : 0;
  const bool is_head = !is_in_block && (from.is_output_layer() || to.is_output_layer());
  const bool is_named_head = any_of(from.concepts | to.concepts, is::head);
  if (fit != nullptr && (is_rare(fit->signature, is_in_block, is_named_head) ||
                         (from.scores_tokens && to.scores_tokens))) {
    sum += odds::rare_shape;
  } else {
    sum += odds::common_shape +
           (is_head && !any_of(from.concepts & to.concepts, is::norm) ? odds::small_head : 0);
  }
  if (source.is_attached() || target.is_attached()) sum += odds::bias_apart;
  const auto is_open = [](const Layer& layer) {
    return layer.orientation == Orientation::unknown ||
           (layer.is_bare && any_of(layer.concepts, is::expert));
  };
  if (fit != nullptr && fit->is_unusual)
    sum += is_open(from) || is_open(to) ? odds::against_unknown_orientation
                                        : odds::against_orientation;
  if (from.has(Leaf::mean) != to.has(Leaf::mean)) sum += odds::lone_statistics;
  if (from.has(Leaf::bias) != to.has(Leaf::bias)) sum += odds::lone_bias;
  if (source.part.leaf != target.part.leaf && !from.has(Leaf::mean)) sum += odds::other_leaf;
  if (from.is_bare != to.is_bare && !from.is_matrix()) sum += odds::lone_bare;
  if ((from.is_token_table() && to.is_token_table()) || (from.scores_tokens && to.scores_tokens))
    sum += odds::by_token;
  if (from.is_buffer() || to.is_buffer()) sum += odds::buffer;
  if (source.part.stacked + target.part.stacked > 0 && fit != nullptr && fit->signature.size() < 2)
    sum += odds::stacked_vectors;
  return sum;
}

double odds_of_words(const Meaning& source, const Meaning& target,
                     const std::unordered_map<std::string_view, double>& rarity) {
  if (contradict(source.concepts, target.concepts)) return odds::contradiction;
  if (source == Meaning() || target == Meaning()) return 0;
  double sum = source == target ? odds::same_meaning : 0;
  double against = 0;
  const auto add = [&](double clue) { (clue > 0 ? sum : against) += clue; };
  const Concepts from = distinguishing_concepts(source);
  const Concepts to = distinguishing_concepts(target);
  for (const auto& [concepts, shared, lone] : odds::concepts) {
    if (any_of(from | to, concepts)) add(any_of(from & to, concepts) ? shared : lone);
  }
  Sides<bool> has_own{};
  for (const std::size_t side : {0, 1}) {
    for (const std::string& word : (side == 0 ? source : target).words) {
      double best = odds::lone_word;
      for (const std::string& other : (side == 0 ? target : source).words) {
        if (other.ends_with(word) || other.starts_with(word) || word.starts_with(other) ||
            word.ends_with(other))
          best = std::max(best, (other == word ? odds::shared_word : odds::related_word) / 2);
      }
      const auto known = rarity.find(word);
      add(best * (known != rarity.end() ? known->second : 1));
      has_own[side] |= best < 0;
    }
  }
  if (has_own[0] && has_own[1]) add(odds::other_words);
  // Names of two code bases differ in many ways at once, so these clues are not independent.
  return sum + std::max(against, (against - 1) / 2);
}

std::unordered_map<std::string_view, double> rarity_of_words(const Units& units) {
  std::unordered_map<std::string_view, double> rarity;
  for (const std::vector<Unit>& side : units) {
    for (const Unit& unit : side) {
      for (const std::string& word : unit.meaning.words) rarity[word] += 1;
    }
  }
  const auto all = static_cast<double>(units[0].size() + units[1].size());
  for (auto& [word, count] : rarity) count = 1 - (std::max(count - 2, 0.0) / all);
  return rarity;
}

}  // namespace tensorgraft::matching
