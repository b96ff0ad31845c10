#include "match/model/table_names.h"

#include <algorithm>
#include <array>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "tensor/impl.h"

namespace tensorgraft::matching {
namespace {

/// Whether a path's last segment is more than a number and the usual words for layers.
bool ends_in_own_word(std::string_view path) {
  constexpr auto others =
      std::to_array<std::string_view>({"hidden", "score", "pred", "predict", "expert", "experts"});
  const Meaning meaning = meaning_of(leaf_of(path));
  return meaning.concepts == 0 && !meaning.words.empty() && !contains(lowercase(path), "cross") &&
         std::ranges::none_of(meaning.words,
                              [&](const std::string& word) { return is_among(word, others); });
}

}  // namespace

std::string_view authors_path(const Model& model, const Entry& entry) {
  const std::string_view label = facts_of(entry).label;
  if (!label.empty() && label != facts_of(entry).place)
    return contains(label, "/") ? parent_of(label, '/') : label;
  const Weight* weight = model.weight_of(entry);
  return weight != nullptr ? weight->layer->path : entry.name;
}

bool is_called(const Model& model, const Entry& entry, Concepts concepts) {
  const Weight* weight = model.weight_of(entry);
  if (weight != nullptr && any_of(weight->layer->concepts, concepts)) return true;
  return !facts_of(entry).label.empty() &&
         any_of(meaning_of(authors_path(model, entry)).concepts, concepts);
}

bool names_dense_layer(std::string_view segment) {
  const std::string own = lowercase(segment);
  return contains(own, "proj") || own.starts_with("dense") || own.starts_with("linear_") ||
         own.starts_with("fc");
}

bool is_named_table(const Model& model, const Entry& entry) {
  const Weight* weight = model.weight_of(entry);
  if (weight == nullptr || entry.tensor.shape().size() != 2) return false;
  if (axis_of(entry, 0).has_ids() || facts_of(entry).length_is_data) return true;
  const Layer& layer = *weight->layer;
  const std::string path = lowercase(authors_path(model, entry));
  if (layer.has(Leaf::bias) || layer.weight_word == "kernel" ||
      is_called(model, entry, is::adapter | is::head) || names_dense_layer(leaf_of(path)))
    return false;
  return layer.weight_word.starts_with("embedding") || is_called(model, entry, is::embedding) ||
         contains(path, "table") || contains(path, "lookup") || contains(path, "linear_model/");
}

bool may_be_table(const Model& model, const Entry& entry) {
  const Weight* weight = model.weight_of(entry);
  constexpr Concepts layers =
      is::attention | is::feed_forward | is::head | is::recurrent | is::adapter | is::buffer;
  return weight != nullptr && entry.tensor.shape().size() == 2 &&
         is_floating(entry.tensor.dtype()) && !weight->layer->has(Leaf::bias) &&
         weight->layer->weight_word != "kernel" && !is_called(model, entry, layers) &&
         relation_of(entry) == Relation::none && ends_in_own_word(authors_path(model, entry));
}

}  // namespace tensorgraft::matching
