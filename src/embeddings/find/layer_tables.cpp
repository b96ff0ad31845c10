#include "embeddings/find/layer_tables.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/naming.h"
#include "embeddings/find/companions.h"
#include "match/model/table_names.h"

namespace tensorgraft::embeddings {
namespace {

namespace is = matching::is;
using Kind = Variable::Kind;

/// The last segments of a layer's path. `emb_l.3` and `tables.age` are items of a collection.
struct LayerName {
  explicit LayerName(std::string_view path) {
    if (path.ends_with(".base_layer")) path = node_of(path);
    own = path.substr(leaf_start(path));
    collection_path = node_of(path);
    collection = collection_path.substr(leaf_start(collection_path));
  }

  bool is_numbered() const { return parse_unsigned(own).has_value(); }

  std::string_view own;
  /// The path of the collection, and its last segment.
  std::string_view collection_path;
  std::string_view collection;
};

bool has_table_word(std::string_view segment) {
  const matching::Meaning meaning = matching::meaning_of(segment);
  return matching::any_of(meaning.concepts, is::embedding) ||
         std::ranges::any_of(meaning.words, [](const std::string& word) {
           return word.starts_with("table") || word.starts_with("lookup");
         });
}

/// `emb_fc` and `emb_to_hidden` may be layers that take a table's rows as their input.
bool may_read_a_table(std::string_view segment) {
  const std::string_view last = last_segment(without_serial(segment), '_');
  return matching::names_dense_layer(last) || last == "linear" || contains(segment, "_to_");
}

/// Tells what a matrix is by its layer's class, by a graph, or else by its name.
class LayerClassifier {
 public:
  explicit LayerClassifier(const Checkpoint& checkpoint) : model_(checkpoint) {
    for (const matching::Layer* layer : model_.layers()) {
      if (layer->has(matching::Leaf::bias)) collections_with_biases_.insert(node_of(layer->path));
    }
  }

  bool is_keras_embedding(const Entry& entry) const {
    const matching::Weight* weight = model_.weight_of(entry);
    return weight != nullptr && weight->layer->weight_word == "embeddings";
  }

  Kind kind_of(const Entry& entry) const {
    if (const std::optional<bool> is_table = facts_of(entry).is_table)
      return *is_table ? Kind::layer : Kind::matrix;
    const matching::Weight* weight = model_.weight_of(entry);
    if (weight == nullptr || relation_of(entry) != Relation::none ||
        is_training_copy(*weight->layer))
      return Kind::matrix;
    const matching::Layer& layer = *weight->layer;
    if (axis_of(entry, 0).has_ids()) return Kind::layer;
    if (layer.has(matching::Leaf::bias) || layer.weight_word == "kernel") return Kind::matrix;
    const LayerName name(matching::authors_path(model_, entry));
    if (is_named_as_table(layer, name)) return Kind::layer;
    return may_be_table(entry, layer, name) ? Kind::possible_layer : Kind::matrix;
  }

 private:
  /// Whether it lies below an optimizer or a moving average of the model.
  static bool is_training_copy(const matching::Layer& layer) {
    const std::string_view root =
        layer.path.substr(0, layer.path.find_first_of(matching::separators));
    return names_optimizer(root) || root == "optim" ||
           matching::any_of(matching::meaning_of(node_of(layer.path)).concepts, is::average);
  }

  bool is_named_as_table(const matching::Layer& layer, const LayerName& name) const {
    if (layer.weight_word.starts_with("embedding")) return true;
    // TorchRec calls a table after its feature, which may be any word.
    if (name.collection == "embedding_bags" && !layer.is_bare) return true;
    if (matching::any_of(layer.concepts, is::adapter) || matching::names_dense_layer(name.own) ||
        matching::any_of(layer.own_concepts, is::average | is::head))
      return false;
    // Parameters of positions and of class tokens are added whole, and not looked up.
    if (layer.is_bare)
      return has_table_word(name.own) &&
             !matching::any_of(layer.own_concepts, is::position | is::class_token | is::buffer);
    if (has_table_word(name.own)) return !may_read_a_table(name.own);
    // Numbered layers with biases among them are a network.
    return has_table_word(name.collection) && !matching::names_dense_layer(name.collection) &&
           !(name.is_numbered() && collections_with_biases_.contains(name.collection_path));
  }

  /// A file of torch does not tell an Embedding from a Linear without a bias.
  bool may_be_table(const Entry& entry, const matching::Layer& layer, const LayerName& name) const {
    const Shape& shape = entry.tensor.shape();
    if (layer.weight_word != "weight" || shape[0] == 1 ||
        matching::any_of(layer.concepts, is::adapter))
      return false;
    if (shape[1] == 1) return true;
    if (matching::names_dense_layer(name.own)) {
      return has_table_word(name.collection) && !has_table_word(name.own) &&
             !matching::meaning_of(name.own).words.empty();
    }
    return has_table_word(name.own) || matching::may_be_table(model_, entry) ||
           (name.collection == "embeddings" && !name.is_numbered());
  }

  matching::Model model_;
  std::set<std::string_view> collections_with_biases_;
};

}  // namespace

std::vector<std::string> mark_layer_tables(const Checkpoint& checkpoint,
                                           std::span<Variable> variables) {
  std::map<const Entry*, Variable*> by_entry;
  for (Variable& variable : variables) by_entry.emplace(variable.first_values(), &variable);
  // Feature columns and key-value tables come with other matrices that are named like tables, such
  // as the rows of the last batch. Beside them, only Keras' Embedding layers count.
  const bool is_keras_only = std::ranges::count(variables, Kind::table, &Variable::kind) > 0;
  const LayerClassifier classifier(checkpoint);
  std::vector<std::string> quantized;
  std::set<std::uint32_t> ties;
  std::set<std::int64_t> widths;
  for (const Entry& entry : checkpoint.all_entries()) {
    const Shape& shape = entry.tensor.shape();
    if (shape.size() != 2 || entry.tensor.elements() == 0 || ties.contains(entry.tie) ||
        (is_keras_only && !classifier.is_keras_embedding(entry)))
      continue;
    const Kind kind = classifier.kind_of(entry);
    if (kind == Kind::layer) widths.insert(shape[1]);
    if (kind == Kind::layer && entry.tie != 0) ties.insert(entry.tie);
    if (const auto own = by_entry.find(&entry); own != by_entry.end()) {
      if (own->second->kind == Kind::matrix) own->second->kind = kind;
    } else if (kind == Kind::layer && is_quantized(entry.tensor)) {
      quantized.push_back(entry.name);
    }
  }
  // A table has more rows than columns, or is as wide as another, or is that of a small feature.
  constexpr std::int64_t small_width = 32;
  for (auto [entry, variable] : by_entry) {
    if (variable->kind != Kind::possible_layer) continue;
    const Shape& shape = entry->tensor.shape();
    const bool is_small = !widths.empty() && shape[0] < shape[1] && shape[1] <= small_width;
    if (ties.contains(entry->tie) ||
        (shape[0] <= shape[1] && !widths.contains(shape[1]) && !is_small))
      variable->kind = Kind::matrix;
  }
  return quantized;
}

}  // namespace tensorgraft::embeddings
