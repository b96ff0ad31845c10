#pragma once

#include <array>

#include "match/model/lexicon.h"

// How much each clue speaks for a pair of layers, as log-odds against leaving both without a
// counterpart. A pair's score is their sum.

namespace tensorgraft::matching::odds {

/// The margin from which a pair is sure.
inline constexpr double sure = 2;

// Shapes.
inline constexpr double common_shape = 0.7;
inline constexpr double rare_shape = 2.6;
inline constexpr double in_paired_blocks = 1;
/// By the number of sides on which the best solution leaves no layer without a counterpart.
inline constexpr std::array nothing_left_over{0.0, 0.8, 3.0};
/// A new head often has the shape of an old one, and a name of the same kind.
inline constexpr double small_head = -1.6;
inline constexpr double bias_apart = -2;
inline constexpr double against_orientation = -2.5;
inline constexpr double against_unknown_orientation = -0.6;
inline constexpr double other_size = -2.5;
inline constexpr double other_vocabulary = -0.3;
inline constexpr double lone_statistics = -3;
inline constexpr double lone_bias = -0.3;
inline constexpr double lone_bare = -0.3;
inline constexpr double by_token = 0.7;
inline constexpr double other_leaf = -1;
inline constexpr double buffer = -2;
inline constexpr double stacked_vectors = -2;

// Names.
inline constexpr double same_name = 7;
/// Besides, for the very same path, or one below the scopes that lead to paired blocks.
inline constexpr double same_path = 2.5;
inline constexpr double same_last_segment = 1.2;

// Words, each of which counts less the more layers have it.
inline constexpr double same_meaning = 1.2;
inline constexpr double shared_word = 2;
inline constexpr double related_word = 1.2;
inline constexpr double lone_word = -0.2;
inline constexpr double other_words = -0.5;
inline constexpr double contradiction = -6;

struct ConceptOdds {
  Concepts concepts;
  /// If both names have it, and if one has it and the other says something else.
  double shared;
  double lone;
};

inline constexpr auto concepts = std::to_array<ConceptOdds>({
    {is::qkv, 2, -0.8},         {is::output, 1, -0.3},       {is::attention, 1, -0.5},
    {is::cross, 1.5, -1.5},     {is::feed_forward, 1, -0.3}, {is::gate, 1.5, -0.6},
    {is::up, 1, -0.2},          {is::down, 1, -0.2},         {is::expert, 1.5, -0.8},
    {is::embedding, 1.3, -0.6}, {is::token, 1, -0.1},        {is::position, 2, -1.2},
    {is::segment, 2, -1.2},     {is::stem, 1.5, -0.2},       {is::class_token, 2, -0.8},
    {is::head, 0.4, -0.5},      {is::pooler, 2, -0.5},       {is::norm, 2, 0},
    {is::layer_scale, 1.5, 0},  {is::encoder, 1.5, -0.2},    {is::decoder, 1.5, -0.3},
    {is::text, 1.5, -0.6},      {is::vision, 1.5, -0.2},     {is::shortcut, 2, -0.8},
    {is::depthwise, 0.5, 0},    {is::before, 1.2, -0.1},     {is::after, 1, -0.1},
    {is::recurrent, 1, -0.3},   {is::backward, 1.5, -1.5},   {is::average, 1, -2},
    {is::modulation, 1, 0},     {is::buffer, 2, -2},         {is::state, 1.5, -1.5},
});

// What the pairs that are already sure say.
inline constexpr double same_rank = 2.5;
inline constexpr double same_rank_in_file = 1.2;
inline constexpr double same_neighbours = 4.5;
inline constexpr double same_shift = 0.8;
inline constexpr double precedent = 2;

}  // namespace tensorgraft::matching::odds
