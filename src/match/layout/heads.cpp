#include "match/layout/heads.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "checkpoint/settings.h"

namespace tensorgraft::matching {
namespace {

Concepts role_of(const Weight* weight) {
  const Layer& layer = *weight->layer;
  return layer.is_buffer() ? 0 : layer.own_concepts & is::qkv;
}

/// Whether a link is between two fused layers of queries, keys and values. Some libraries call one
/// `attn` and no more, so the name on either side is enough.
bool joins_fused_layers(const Link& link) {
  return link.is_single() && (role_of(link.sources[0]) | role_of(link.targets[0])) == is::qkv &&
         link.sources[0]->shape().size() <= 2 && link.targets[0]->shape().size() <= 2;
}

/// The models that use this name nearly all go head by head.
bool is_named_by_head(const Weight& fused) {
  return contains(fused.layer->path, "query_key_value");
}

AttentionLayout with(AttentionLayout heads, QkvLayout qkv,
                     RotaryLayout rotary = RotaryLayout::none) {
  heads.qkv = qkv;
  heads.rotary = rotary;
  return heads;
}

/// Only a fused source is changed as it is stored. Any other layer is changed once it is finished.
Alternative regrouped(const Link& link, const AttentionLayout& heads, QkvLayout from,
                      QkvLayout to) {
  const bool is_for_source = from == QkvLayout::by_head;
  const Weight& fused = *(is_for_source ? link.sources : link.targets)[0];
  return {
      "", is_for_source, {{fused_step(output_axis(fused), with(heads, from), with(heads, to))}}};
}

}  // namespace

std::string_view condition_for(RotaryLayout layout) {
  return layout == RotaryLayout::pairs
             ? "the old model rotates the two halves of each head, as transformers' Llama does, "
               "and the new one rotates neighbouring rows, as Meta's does"
             : "the old model rotates neighbouring rows, as Meta's Llama does, and the new one "
               "rotates the two halves of each head, as transformers' does";
}

std::optional<Step> rotary_step(const Layer& layer, const Entry& entry,
                                const AttentionLayout& model, RotaryLayout layout) {
  const Shape& shape = entry.tensor.shape();
  const Concepts role = layer.own_concepts & is::qkv;
  if ((role != is::query && role != is::key) || shape.empty() || shape.size() > 2 ||
      model.head_size <= 0 || model.rotary_size <= 0)
    return std::nullopt;
  const bool is_norm = any_of(layer.own_concepts, is::norm);
  const std::size_t axis =
      shape.size() == 2 && (is_norm || layer.orientation == Orientation::outputs_last) ? 1 : 0;
  const std::int64_t heads = shape[axis] / model.head_size;
  const bool fits =
      heads == (role == is::query ? model.heads : model.key_heads) || (is_norm && heads == 1);
  if (shape[axis] % model.head_size != 0 || !fits) return std::nullopt;
  return rotary_step(axis, heads, model.rotary_size < model.head_size ? model.rotary_size : 0,
                     layout);
}

Heads::Heads(const Model& source, const Model& target)
    : from_(source.checkpoint()), to_(target.checkpoint()) {
  const auto has_positions = [](const Layer* layer) {
    return any_of(layer->concepts, is::position) && !layer->is_buffer();
  };
  may_rotate_ = from_.rotary != RotaryLayout::none && to_.rotary != RotaryLayout::none &&
                (from_.rotates() || to_.rotates() ||
                 (std::ranges::any_of(target.layers(), &Layer::is_token_table) &&
                  std::ranges::none_of(target.layers(), has_positions)));
  for (const Model* model : {&source, &target}) {
    for (const Layer* layer : model->layers()) {
      const Shape& shape = layer->main().shape();
      const bool is_query = (layer->own_concepts & is::qkv) == is::query;
      // A head's size is the last axis of a layer by heads, and twice that of its frequencies.
      if (is_query && shape.size() == 3 && shape[2] > 1) head_sizes_ = {shape[2]};
      if (layer->path.ends_with("freq") || layer->path.ends_with("freqs"))
        head_sizes_ = {2 * layer->main().entry->tensor.elements()};
    }
  }
  are_heads_guessed_ = head_sizes_.empty();
  if (are_heads_guessed_) head_sizes_ = {64, 128};
}

/// The heads that the link's sizes allow.
std::vector<AttentionLayout> Heads::heads_for(const Link& link) const {
  const Shape& sizes = link.recipe().sizes;
  const Shape signature = signature_of(link.to().main());
  const bool is_fused = joins_fused_layers(link);
  for (const AttentionLayout* stated : {&from_, &to_}) {
    const std::int64_t all = (stated->heads + (2 * stated->key_heads)) * stated->head_size;
    const bool fits = sizes.size() == 3 ? sizes[0] == stated->heads * stated->head_size &&
                                              sizes[0] + (2 * sizes[1]) == all
                                        : !is_fused || signature[0] == all;
    if (all > 0 && fits && stated->heads % stated->key_heads == 0) return {*stated};
  }
  // Queries are as wide as the model, nearly always.
  const std::int64_t queries =
      !sizes.empty() ? sizes[0] : signature[is_fused ? signature.size() - 1 : 0];
  const std::int64_t keys =
      !sizes.empty() ? sizes[1] : (is_fused ? (signature[0] - queries) / 2 : queries);
  std::vector<AttentionLayout> allowed;
  for (const std::int64_t size : head_sizes_) {
    if (size == 0 || keys <= 0 || keys % size != 0 || queries % keys != 0) continue;
    AttentionLayout& heads = allowed.emplace_back(nullptr);
    heads.heads = queries / size;
    heads.key_heads = keys / size;
    heads.head_size = heads.rotary_size = size;
  }
  return allowed;
}

std::string Heads::when(const AttentionLayout& heads, std::string_view condition) const {
  const bool is_stated = heads.head_size == from_.head_size || heads.head_size == to_.head_size;
  return is_stated || !are_heads_guessed_
             ? std::string(condition)
             : formatted("{}, and a head has {} rows", condition, heads.head_size);
}

QkvLayout Heads::layout_of(const Weight& fused, const AttentionLayout& model) const {
  // torch's own layer has them in order, and so has a layer that the user's edits arranged.
  if (fused.layer->path.ends_with("in_proj") || is_reordered(*fused.entry) ||
      regions_of(*fused.entry).size() > 1 || from_.key_heads == 1 || to_.key_heads == 1)
    return QkvLayout::in_order;
  return model.qkv;
}

std::vector<Transform> Heads::arrange_parts(const Link& link, Transform& transform) const {
  using enum QkvLayout;
  const bool is_split = link.targets.size() > 1;
  const std::vector<Weight*>& parts = is_split ? link.targets : link.sources;
  if (!joins_fused_layers(link) &&
      (parts.size() < 2 || parts.size() > 3 || link.stacked > 0 || role_of(parts[0]) == 0))
    return {};
  const QkvLayout from = link.sources.size() == 1 ? layout_of(*link.sources[0], from_) : in_order;
  const QkvLayout to = link.targets.size() == 1 ? layout_of(*link.targets[0], to_) : in_order;
  if (from == to && from != unknown) return {};
  const std::vector<AttentionLayout> allowed =
      parts.size() == 2 ? std::vector<AttentionLayout>() : heads_for(link);
  if (from != unknown && to != unknown && allowed.size() == 1) {
    transform.evidence += "; this type of model stores them head by head";
    if (link.is_single()) transform.add(regrouped(link, allowed[0], from, to));
    if (!link.is_single()) transform.recipe.groups = allowed[0].key_heads;
    return {};
  }
  if (transform.measured_groups > 0) {
    transform.recipe.groups = transform.measured_groups;
    transform.evidence += "; the lengths of the rows show where each part lies";
    return {};
  }
  const bool is_source_suspect =
      from == by_head || (from == unknown && (is_split || is_named_by_head(*link.sources[0])));
  const bool is_target_suspect =
      to == by_head || (to == unknown && (!link.is_single() || is_named_by_head(*link.targets[0])));
  if (link.is_single() && (transform.has_same_name || is_source_suspect == is_target_suspect))
    return {};

  const std::string condition =
      formatted("the {} holds queries, keys and values head by head, as GPT-NeoX does",
                is_source_suspect ? "old model" : "new model");
  const Weight& fused = *(is_source_suspect ? link.sources : link.targets)[0];
  Question question{
      "the parts are taken to lie one after another; nothing shows whether they are interleaved, "
      "head by head"};
  std::vector<Transform> others;
  for (const AttentionLayout& heads : allowed) {
    if (heads.key_heads < 2 || fused.shape().size() > 2) continue;
    question.alternatives.push_back(is_source_suspect ? regrouped(link, heads, by_head, in_order)
                                                      : regrouped(link, heads, in_order, by_head));
    others.push_back(transform);
    others.back().when = question.alternatives.back().when = when(heads, condition);
    others.back().recipe.groups = heads.key_heads;
  }
  const Shape& sizes = transform.recipe.sizes;
  if (link.is_single() || !is_named_by_head(fused) || sizes[0] != sizes[1]) {
    transform.questions.push_back(std::move(question));
    return {};
  }
  transform.doubt =
      "a layer of this name often holds its parts head by head, which shapes cannot show";
  transform.when = "the parts lie one after another";
  for (Transform& other : others) other.doubt = transform.doubt;
  return others;
}

void Heads::arrange_rotation(const Link& link, bool keep_names, Transform& transform) const {
  using enum RotaryLayout;
  const bool is_for_sources = link.targets.size() == 1 && link.sources[0]->shape().size() <= 2 &&
                              role_of(link.sources[0]) != 0 && !joins_fused_layers(link);
  const std::vector<Weight*>& parts = is_for_sources ? link.sources : link.targets;
  const auto rotates = [](const Weight* part) {
    return any_of(role_of(part), is::query | is::key);
  };
  const Entry& source = *link.sources[0]->entry;
  const RotaryLayout from = is_reordered(source) ? unknown : from_.rotary;
  const bool are_known = from != unknown && to_.rotary != unknown;
  if (!may_rotate_ || (are_known ? from == to_.rotary : keep_names) ||
      edited_rotary_layout(source) != unknown ||
      !(joins_fused_layers(link) || std::ranges::any_of(parts, rotates)))
    return;
  Question question{
      "with rotary embeddings, two implementations may order each head's rows differently; shapes "
      "cannot show it"};
  for (const auto& [before, after] : {std::pair(halves, pairs), std::pair(pairs, halves)}) {
    if (from == after || to_.rotary == before) continue;
    for (const AttentionLayout& heads : heads_for(link)) {
      Alternative layout{when(heads, condition_for(after)), is_for_sources};
      bool is_whole = true;
      for (const Weight* part : parts) {
        const QkvLayout qkv = layout_of(*part, to_);
        const auto step =
            joins_fused_layers(link)
                ? fused_step(output_axis(*part), with(heads, qkv, before), with(heads, qkv, after))
                : rotary_step(*part->layer, *part->entry, heads, after);
        layout.steps.push_back(step ? Steps{*step} : Steps());
        is_whole &= step || !rotates(part);
      }
      if (is_whole) question.alternatives.push_back(std::move(layout));
    }
  }
  if (are_known && question.alternatives.size() == 1)
    return transform.add(question.alternatives[0]);
  // This question goes first, since the rows of a fused layer are reordered before its parts are.
  transform.questions.insert(transform.questions.begin(), std::move(question));
}

}  // namespace tensorgraft::matching
