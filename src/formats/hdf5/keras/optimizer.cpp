// Keras 3 stores an optimizer's variables as one list: its counters, and then its slots in the
// order of the model's trainable weights. Only their shapes and that order say whose slot each is.

#include <algorithm>
#include <array>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "formats/hdf5/keras/keras.h"
#include "tensor/impl.h"

namespace tensorgraft::hdf5 {
namespace {

using Entries = std::vector<Entry*>;

/// The slots of one weight: an optimizer makes those of a round for each weight in turn, and then
/// starts the next round. The names are those of a TensorFlow checkpoint of the same optimizer.
using Rounds = std::vector<std::vector<std::string>>;

std::vector<Rounds> known_rounds(std::string_view optimizer) {
  const std::vector<std::string> moments{"_momentums", "_velocities"};
  if (optimizer == "adam" || optimizer == "adamw")
    return {{moments}, {moments, {"_velocity_hats"}}};
  if (optimizer == "nadam" || optimizer == "lamb") return {{moments}};
  if (optimizer == "sgd") return {{{"momentums"}}};
  if (optimizer == "lion") return {{{"_momentums"}}};
  if (optimizer == "adagrad") return {{{"_accumulators"}}};
  if (optimizer == "ftrl") return {{{"_accumulators", "_linears"}}};
  if (optimizer == "adamax") return {{{"_m", "_u"}}};
  if (optimizer == "adadelta") return {{{"_accumulated_grads", "_accumulated_delta_vars"}}};
  if (optimizer == "rmsprop") {
    return {{{"_velocities"}},
            {{"_velocities"}, {"_momentums"}},
            {{"_velocities"}, {"_momentums"}, {"_average_gradients"}}};
  }
  const auto slot = [&](int number) { return child_of(optimizer, std::to_string(number), '/'); };
  return {{{slot(0)}}, {{slot(0), slot(1)}}, {{slot(0), slot(1), slot(2)}}};
}

/// A moving average, or a sum of gradients, comes before the optimizer's own rounds.
std::vector<Rounds> possible_rounds(std::string_view optimizer) {
  std::vector<Rounds> all = known_rounds(optimizer);
  for (Rounds rounds : std::vector(all)) {
    rounds.insert(rounds.begin(), {"averages_or_gradients"});
    all.push_back(std::move(rounds));
  }
  return all;
}

/// For each trainable weight, its slots. Empty unless those have one shape each.
std::vector<Entries> slots_by_weight(std::span<Entry* const> slots, const Rounds& rounds) {
  std::size_t kinds = 0;
  for (const auto& round : rounds) kinds += round.size();
  if (slots.size() % kinds != 0) return {};
  std::vector<Entries> by_weight(slots.size() / kinds);
  for (std::size_t next = 0; const auto& round : rounds) {
    for (Entries& own : by_weight) {
      for (std::size_t i = 0; i < round.size(); ++i) own.push_back(slots[next++]);
      if (std::ranges::any_of(
              own, [&](const Entry* one) { return one->tensor.shape() != own[0]->tensor.shape(); }))
        return {};
    }
  }
  return by_weight;
}

/// The order in which built-in layers make the layers that they hold. A file has them sorted.
constexpr auto made_in_order = std::to_array<std::string_view>(
    {"query_dense", "key_dense", "value_dense", "output_dense", "forward_layer", "backward_layer"});

std::size_t rank_in_layer(std::string_view attribute) {
  if (attribute.starts_with('_')) attribute.remove_prefix(1);
  return std::ranges::find(made_in_order, attribute) - made_in_order.begin();
}

/// The weights that may be trained, as nearly in the model's order as the file shows.
class TrainableWeights {
 public:
  TrainableWeights(const Tree& tree, const std::set<std::string>& frozen) : tree_(tree) {
    for (const Entry& entry : tree.entries) {
      const std::string_view leaf = last_segment(facts_of(entry).place, '/');
      const bool is_statistic = leaf.starts_with("moving_") || leaf == "mean" || leaf == "variance";
      if (!leaf.empty() && !is_statistic && !frozen.contains(entry.name) &&
          is_floating(entry.tensor.dtype()))
        weights_.push_back(&entry);
    }
    // At each level of a path: the known order, and else that of the file.
    std::map<std::string_view, std::size_t> first_uses;
    std::map<const Entry*, std::vector<std::pair<std::size_t, std::size_t>>> keys;
    for (const Entry* weight : weights_) {
      const std::string_view layer = layer_of(weight);
      for (const std::string_view segment : split(layer, '/')) {
        const std::string_view node(layer.data(), segment.data() + segment.size());
        keys[weight].emplace_back(rank_in_layer(segment),
                                  first_uses.emplace(node, first_uses.size()).first->second);
      }
    }
    std::ranges::stable_sort(weights_, {},
                             [&](const Entry* weight) -> const auto& { return keys[weight]; });
    for (const Entry* weight : weights_) by_shape_[weight->tensor.shape()].push_back(weight);
  }

  /// The weight that each of `shapes` stands for, or null where that is not sure. Empty when they
  /// cannot be those of the model's weights.
  std::vector<const Entry*> identify(std::span<const Shape> shapes) const {
    std::map<Shape, std::size_t> counts;
    for (const Shape& shape : shapes) {
      if (!by_shape_.contains(shape) || ++counts[shape] > by_shape_.at(shape).size()) return {};
    }
    // With frozen layers, a weight is sure if the earliest and the latest choice agree.
    const std::vector<const Entry*> earliest =
        first_fits(shapes.begin(), shapes.end(), weights_.begin(), weights_.end());
    const std::vector<const Entry*> latest =
        first_fits(shapes.rbegin(), shapes.rend(), weights_.rbegin(), weights_.rend());
    const bool is_in_order = are_in_known_order(weights_) && earliest.size() == shapes.size();
    std::map<Shape, bool> is_sure;
    for (const auto& [shape, count] : counts)
      is_sure[shape] =
          count == by_shape_.at(shape).size() && are_in_known_order(by_shape_.at(shape));
    std::map<Shape, std::size_t> taken;
    std::vector<const Entry*> found(shapes.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      if (is_sure[shapes[i]]) found[i] = by_shape_.at(shapes[i])[taken[shapes[i]]++];
      if (is_in_order && earliest[i] == latest[shapes.size() - 1 - i]) found[i] = earliest[i];
    }
    return found;
  }

  std::size_t count(const Shape& shape) const { return by_shape_.at(shape).size(); }

 private:
  static std::string_view layer_of(const Entry* weight) {
    return parent_of(facts_of(*weight).place, '/');
  }

  static std::vector<const Entry*> first_fits(auto shape, const auto& last_shape, auto weight,
                                              const auto& last_weight) {
    std::vector<const Entry*> found;
    for (; shape != last_shape && weight != last_weight; ++weight) {
      if ((*weight)->tensor.shape() != *shape) continue;
      found.push_back(*weight);
      ++shape;
    }
    return found;
  }

  /// A list keeps its order. The attributes of a layer are saved in the order of their names, but
  /// trained in the order in which the program set them.
  bool is_known_to_precede(const Entry* a, const Entry* b) const {
    const std::vector<std::string_view> one = split(layer_of(a), '/');
    const std::vector<std::string_view> other = split(layer_of(b), '/');
    const auto [own, others] = std::ranges::mismatch(one, other);
    if (own == one.end() || others == other.end() || own->empty()) return true;
    const std::string_view holder = layer_of(a).substr(0, own->data() - layer_of(a).data());
    return (!holder.empty() &&
            !tree_.groups.contains(std::string(holder).append(variables_group))) ||
           std::max(rank_in_layer(*own), rank_in_layer(*others)) < made_in_order.size();
  }

  bool are_in_known_order(std::span<const Entry* const> weights) const {
    return std::ranges::adjacent_find(weights, [&](const Entry* a, const Entry* b) {
             return !is_known_to_precede(a, b);
           }) == weights.end();
  }

  const Tree& tree_;
  std::vector<const Entry*> weights_;
  std::map<Shape, std::vector<const Entry*>> by_shape_;
};

/// False if the slots fit none of the optimizer's layouts.
bool assign_slots(std::span<Entry* const> slots, std::string_view optimizer,
                  const TrainableWeights& trainable) {
  for (const Rounds& rounds : possible_rounds(optimizer)) {
    const std::vector<Entries> by_weight = slots_by_weight(slots, rounds);
    std::vector<Shape> shapes;
    for (const Entries& own : by_weight) shapes.push_back(own[0]->tensor.shape());
    std::map<Shape, std::size_t> counts;
    for (const Shape& shape : shapes) ++counts[shape];
    const std::vector<const Entry*> weights = trainable.identify(shapes);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      // A slot whose weight is not known still gets its kind, if every weight of its shape has one.
      if (weights[i] == nullptr && counts[shapes[i]] < trainable.count(shapes[i])) continue;
      auto slot = by_weight[i].begin();
      for (const auto& round : rounds) {
        for (const std::string& kind : round) {
          if (weights[i] != nullptr) (*slot)->variable = weights[i]->name;
          (*slot++)->slot = kind;
        }
      }
    }
    if (!weights.empty()) return true;
  }
  return false;
}

void describe_optimizer(const Tree& tree, const std::set<std::string>& frozen,
                        const std::string& owner, std::span<Entry* const> variables) {
  const std::vector<std::string>* name =
      tree.attribute(child_of(owner, variables_group, '/'), "name");
  const std::string optimizer =
      name != nullptr && name->size() == 1 ? class_key(name->front()) : "";
  const auto is_scalar = [](const Entry* one) { return one->tensor.shape().empty(); };
  // A layer may have been frozen after the optimizer was built.
  const std::array trainable{TrainableWeights(tree, frozen), TrainableWeights(tree, {})};
  // After the step count comes the learning rate, unless that is a schedule. Nadam has one more
  // scalar, before its slots or after them. Any other is the slot of a scalar weight.
  const std::size_t scalars = std::ranges::find_if_not(variables, is_scalar) - variables.begin();
  const std::size_t end =
      variables.size() - (optimizer == "nadam" && is_scalar(variables.back()) ? 1 : 0);
  std::size_t counters = std::min<std::size_t>(scalars, 3);
  for (std::size_t fewer = std::min(counters, end); fewer > 0; --fewer) {
    const std::span slots = variables.subspan(fewer, end - fewer);
    if (!assign_slots(slots, optimizer, trainable[0]) &&
        !assign_slots(slots, optimizer, trainable[1]))
      continue;
    counters = fewer;
    break;
  }
  for (std::size_t i = 0; i < variables.size(); ++i) {
    Entry& entry = *variables[i];
    entry.role = i < counters || i >= end ? Role::optimizer : Role::slot;
    if (i >= std::min<std::size_t>(counters, 2)) continue;
    change_facts(entry, [&](Facts& facts) {
      facts.label = child_of(owner, i == 0 ? "iteration" : "learning_rate", '/');
    });
  }
}

bool is_optimizer(std::string_view owner) {
  const std::string_view own = last_segment(owner, '/');
  return names_optimizer(own) || names_optimizer(last_segment(parent_of(owner, '/'), '/'));
}

}  // namespace

bool is_training_state(std::string_view owner) {
  return is_optimizer(owner) || std::ranges::any_of(split(owner, '/'), names_metrics);
}

void describe_optimizers(Tree& tree, const std::set<std::string>& frozen) {
  constexpr int most_optimizers = 64;
  int optimizers = 0;
  for (const auto& [owner, variables] : variables_by_owner(tree)) {
    if (!is_training_state(owner)) continue;
    for (Entry* entry : variables) entry->role = Role::optimizer;
    if (is_optimizer(owner) && ++optimizers <= most_optimizers)
      describe_optimizer(tree, frozen, owner, variables);
  }
}

}  // namespace tensorgraft::hdf5
