#include "checkpoint/labels.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <unordered_set>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "checkpoint/naming.h"

namespace tensorgraft {
namespace {

/// What two weights must share to be paired. An empty key pairs nothing.
using Key = std::function<std::string(const Entry&)>;

bool is_positional(const Entry& entry) {
  return !facts_of(entry).label.empty() || !facts_of(entry).place.empty();
}

bool is_in_keras_file(const Entry& entry) { return contains(entry.name, "vars/"); }

/// A label decides only the indices of a place, so a teacher's weight is never taken for its
/// student's. A numbered series has one key, and so pairs nothing.
std::string label_key(const Entry& entry) {
  const std::string label = chosen_label(entry);
  return label.empty() ? label : Position(place_of(entry)).skeleton + label;
}

/// What a live Keras model calls the weight.
const std::string& variable_name(const Entry& entry) {
  return facts_of(entry).label.empty() ? entry.name : facts_of(entry).label;
}

/// label_key() with the serial numbers, for a series that has the same numbers on both sides.
std::string numbered_label_key(const Entry& entry) {
  return chosen_label(entry).empty() ? ""
                                     : Position(place_of(entry)).skeleton + variable_name(entry);
}

/// Whether no position of one can be compared with the other's: just one is a live variable, lies
/// in a file of Keras' own, or lies in the flat list of an exported SavedModel.
bool are_laid_out_differently(const Entry& a, const Entry& b) {
  const auto is_live = [](const Entry& entry) {
    return variable_path(entry.name) == entry.name && !is_positional(entry);
  };
  const auto is_listed = [](const Entry& entry) {
    return parent_of(variable_path(place_of(entry)), '/').ends_with("variables");
  };
  return is_live(a) != is_live(b) || is_in_keras_file(a) != is_in_keras_file(b) ||
         is_listed(a) != is_listed(b);
}

/// An edit that moves a weight drops its label, so the user's word goes before any label.
std::string unlabelled_place_key(const Entry& entry) {
  return facts_of(entry).label.empty() ? place_of(entry) : "";
}

/// A layer that nobody named is known by the input that it reads.
std::string input_key(const Entry& entry) {
  if (facts_of(entry).input.empty() || !chosen_label(entry).empty()) return "";
  const std::string_view layer = last_segment(parent_of(variable_name(entry), '/'), '/');
  if (!is_keras_default_name(without_serial(layer))) return "";
  return formatted("{} {} {}", facts_of(entry).input, without_serial(layer),
                   last_segment(variable_name(entry), '/'));
}

/// Null for a key that several weights have.
std::unordered_map<std::string, const Entry*> weights_by(const Key& key_of,
                                                         const Checkpoint& checkpoint) {
  std::unordered_map<std::string, const Entry*> weights;
  for (const Entry& entry : checkpoint.entries()) {
    if (entry.role != Role::weight || relation_of(entry) == Relation::average) continue;
    const auto [known, is_new] = weights.emplace(key_of(entry), &entry);
    if (!is_new) known->second = nullptr;
  }
  weights.erase("");
  return weights;
}

std::multiset<std::string> keys_of(const Key& key_of, const Checkpoint& checkpoint) {
  std::multiset<std::string> keys;
  for (const Entry& entry : checkpoint.entries()) {
    if (entry.role == Role::weight && !facts_of(entry).label.empty()) keys.insert(key_of(entry));
  }
  return keys;
}

/// The pairs that have been found so far. An earlier pair wins over a later one for the same entry.
class LabelPairs {
 public:
  LabelPairs(const Checkpoint& source, const Checkpoint& target)
      : source_(source), target_(target) {}

  /// Whether an entry of either side is in a pair.
  bool has(const Entry& entry) const { return pairs_.contains(&entry) || taken_.contains(&entry); }

  void add(const Counterparts& pairs) {
    for (const auto& [to, from] : pairs) add(to, from);
  }

  /// Pairs the weights whose key is the same, and unique on each side.
  void add_by(const Key& source_key, const Key& target_key, bool only_across_layouts = false) {
    const auto sources = weights_by(source_key, source_);
    for (const auto& [key, to] : weights_by(target_key, target_)) {
      const auto from = sources.find(key);
      if (to == nullptr || from == sources.end() || from->second == nullptr) continue;
      if (has_inputs_first(*to) != has_inputs_first(*from->second)) continue;
      if (only_across_layouts && !are_laid_out_differently(*to, *from->second)) continue;
      add(to, from->second);
    }
  }

  /// A layer with another name and other sizes is another layer, whatever its position.
  void unpair_other_layers() {
    const auto layer_of = [](const Entry* entry) { return parent_of(facts_of(*entry).label, '/'); };
    std::unordered_set<std::string_view> others;
    for (const auto& [to, from] : pairs_) {
      if (have_other_labels(*from, *to) && from->tensor.shape() != to->tensor.shape())
        others.insert(layer_of(to));
    }
    for (auto& [to, from] : pairs_) {
      if (have_other_labels(*from, *to) && others.contains(layer_of(to))) from = nullptr;
    }
  }

  /// A target gets no source if the source of its name has gone to another weight.
  Counterparts finish() {
    for (const Entry& entry : target_.entries()) {
      if (taken_.contains(source_.find(entry.name))) pairs_.emplace(&entry, nullptr);
    }
    return std::move(pairs_);
  }

 private:
  void add(const Entry* to, const Entry* from) {
    if (!pairs_.contains(to) && taken_.insert(from).second) pairs_.emplace(to, from);
  }

  const Checkpoint& source_;
  const Checkpoint& target_;
  Counterparts pairs_;
  std::unordered_set<const Entry*> taken_;
};

/// Weights that Keras named, such as `dense/kernel` and `dense_1/kernel`, in the order of their
/// making.
using Series = std::vector<const Entry*>;

/// The weights of which a person has named no part, by their names without serial numbers.
std::map<std::string, Series> unnamed_series(const Checkpoint& checkpoint) {
  std::map<std::string, Series> all;
  for (const Entry& entry : checkpoint.entries()) {
    const std::vector<std::string_view> segments = split(variable_name(entry), '/');
    const auto is_default = [](std::string_view one) {
      return is_keras_default_name(without_serial(one));
    };
    if (entry.role != Role::weight || relation_of(entry) == Relation::average ||
        segments.size() < 2 || !std::ranges::all_of(segments, is_default))
      continue;
    std::string key;
    for (const std::string_view segment : segments) key.append(without_serial(segment)).append("/");
    all[key].push_back(&entry);
  }
  for (auto& [key, series] : all)
    std::ranges::sort(series, natural_less, [](const Entry* one) { return variable_name(*one); });
  return all;
}

/// The members' numbers, in the order in which they run. A live model lists them so.
std::vector<std::size_t> running_order(const Series& series) {
  std::vector<std::size_t> order(series.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::size_t a, std::size_t b) {
    return is_positional(*series[0]) ? natural_less(place_of(*series[a]), place_of(*series[b]))
                                     : series[a] < series[b];
  });
  return order;
}

/// Tables go by their shapes, if each of the shorter series has its own. Other layers go in turn,
/// if as many run in the same order on both sides. Empty when neither holds.
Counterparts pair_series(const Series& from, const Series& to) {
  const auto skeleton = [](const Entry* entry) { return Position(place_of(*entry)).skeleton; };
  const auto is_in_one_list = [&](const Series& series) {
    return !is_positional(*series[0]) ||
           std::ranges::count(series, skeleton(series[0]), skeleton) == std::ssize(series);
  };
  if (!is_in_one_list(from) || !is_in_one_list(to) ||
      (skeleton(from[0]) != skeleton(to[0]) && !are_laid_out_differently(*from[0], *to[0])))
    return {};
  Counterparts pairs;
  if (variable_name(*to[0]).ends_with("embeddings")) {
    std::map<Shape, std::array<Series, 2>> by_shape;
    for (const Entry* table : from) by_shape[table->tensor.shape()][0].push_back(table);
    for (const Entry* table : to) by_shape[table->tensor.shape()][1].push_back(table);
    for (const auto& [shape, sides] : by_shape) {
      if (sides[0].size() == 1 && sides[1].size() == 1) pairs.emplace(sides[1][0], sides[0][0]);
    }
    if (pairs.size() == std::min(from.size(), to.size())) return pairs;
    pairs.clear();
  }
  if (running_order(from) != running_order(to)) return {};
  for (std::size_t i = 0; i < to.size(); ++i) pairs.emplace(to[i], from[i]);
  return pairs;
}

/// Adds to the pairs that chosen labels have made.
void pair_unnamed_layers(const Checkpoint& source, const Checkpoint& target, LabelPairs& pairs) {
  // If each side has a named layer left, one may have lost its name and another gained one.
  const auto leaves_left = [&](const Checkpoint& side) {
    std::set<std::string_view> leaves;
    for (const Entry& entry : side.entries()) {
      if (!pairs.has(entry) && !chosen_label(entry).empty())
        leaves.insert(last_segment(variable_name(entry), '/'));
    }
    return leaves;
  };
  const std::array left{leaves_left(source), leaves_left(target)};
  const std::map<std::string, Series> old_series = unnamed_series(source);
  for (const auto& [key, series] : unnamed_series(target)) {
    const auto old = old_series.find(key);
    const std::string_view leaf = last_segment(variable_name(*series[0]), '/');
    if (old == old_series.end() || (left[0].contains(leaf) && left[1].contains(leaf))) continue;
    pairs.add(pair_series(old->second, series));
  }
}

/// All weights, by their names without the serial numbers that Keras gave them.
std::map<std::string, Series> numbered_series(const Checkpoint& checkpoint,
                                              const AutomaticNames& names) {
  std::map<std::string, Series> all;
  for (const Entry& entry : checkpoint.entries()) {
    if (entry.role != Role::weight) continue;
    std::vector<std::string> segments;
    for (const std::string_view segment : split(entry.name, '/')) {
      const std::string_view stem = without_serial(segment);
      segments.emplace_back(names.stems.contains(stem) ? stem : segment);
    }
    all[joined(segments, "/")].push_back(&entry);
  }
  for (auto& [key, series] : all) std::ranges::sort(series, natural_less, &Entry::name);
  return all;
}

/// Pairs two series of one length in turn, unless their names pair them already.
Counterparts pair_renumbered(const Checkpoint& source, const Checkpoint& target,
                             const AutomaticNames& names) {
  const std::array sides{numbered_series(source, names), numbered_series(target, names)};
  // If each side has a series of its own, one layer may have lost its name and another gained one.
  std::array<std::set<std::string_view>, 2> own_leaves;
  for (const std::size_t side : {0, 1}) {
    for (const auto& [key, series] : sides.at(side)) {
      if (!sides.at(1 - side).contains(key)) own_leaves.at(side).insert(last_segment(key, '/'));
    }
  }
  const auto is_in_target = [&](const Entry* from) { return target.find(from->name) != nullptr; };
  const auto is_paired_by_edit = [&](const Entry* from) {
    return from->origin != from->name && is_in_target(from);
  };
  Counterparts pairs;
  std::map<std::string_view, std::string_view> layers;
  for (const auto& [key, to] : sides[1]) {
    const auto old = sides[0].find(key);
    const std::string_view leaf = last_segment(key, '/');
    if (old == sides[0].end() || (own_leaves[0].contains(leaf) && own_leaves[1].contains(leaf)))
      continue;
    const Series& from = old->second;
    if (std::ranges::all_of(from, is_in_target) || std::ranges::any_of(from, is_paired_by_edit) ||
        running_order(from) != running_order(to))
      continue;
    for (std::size_t i = 0; i < to.size(); ++i) {
      // A layer must not take its bias from another layer than its kernel.
      const std::string_view layer = parent_of(from[i]->name, '/');
      if (layers.emplace(parent_of(to[i]->name, '/'), layer).first->second != layer) return {};
      pairs.emplace(to[i], from[i]);
    }
  }
  return pairs;
}

const AutomaticNames* automatic_names_of(const Checkpoint& checkpoint) {
  const ExtrasPtr& extras = checkpoint.traits().extras;
  return extras ? extras->automatic_names() : nullptr;
}

/// A live Keras model, unless it is functional, starts each path with its own name, which the
/// labels of Keras' files leave out.
Checkpoint without_model_name(const Checkpoint& live, const Checkpoint& other) {
  const auto is_labelled_by_file = [](const Entry& entry) {
    return is_positional(entry) && is_in_keras_file(entry);
  };
  if (automatic_names_of(live) == nullptr || live.entries().empty() ||
      std::ranges::none_of(other.entries(), is_labelled_by_file))
    return live;
  const std::string_view model = split(live.entries()[0].name, '/')[0];
  const auto starts_with_model = [&](const Entry& entry) {
    return without_serial(split(facts_of(entry).label, '/')[0]) == without_serial(model);
  };
  if (std::ranges::any_of(other.entries(), starts_with_model)) return live;
  std::vector<Entry> entries(live.all_entries().begin(), live.all_entries().end());
  std::unordered_set<std::string> names;
  for (Entry& entry : entries) {
    if (const auto rest = below(entry.name, model, '/'); rest && contains(*rest, "/"))
      entry.name = std::string(*rest);
    if (!names.insert(entry.name).second) return live;
  }
  return Checkpoint(std::move(entries), live.traits());
}

/// For two sides whose names are no positions, though Keras may have numbered them differently.
Counterparts pair_named_weights(const Checkpoint& source, const Checkpoint& target) {
  const AutomaticNames* names = automatic_names_of(target);
  if (names == nullptr) names = automatic_names_of(source);
  if (names == nullptr) return {};
  LabelPairs pairs(source, target);
  pairs.add_by(input_key, input_key);
  pairs.add(pair_renumbered(source, target, *names));
  return pairs.finish();
}

/// The surest ways come first.
Counterparts pair_positional_weights(const Checkpoint& source, const Checkpoint& target) {
  LabelPairs pairs(source, target);
  pairs.add_by(unlabelled_place_key, place_of);
  pairs.add_by(label_key, label_key);
  const std::multiset<std::string> old_keys = keys_of(numbered_label_key, source);
  const std::multiset<std::string> new_keys = keys_of(numbered_label_key, target);
  if (std::ranges::includes(old_keys, new_keys) || std::ranges::includes(new_keys, old_keys))
    pairs.add_by(numbered_label_key, numbered_label_key);
  pairs.add_by(input_key, input_key);
  pair_unnamed_layers(source, target, pairs);
  pairs.add_by(variable_name, variable_name, /*only_across_layouts=*/true);
  pairs.add_by(place_of, place_of);
  pairs.unpair_other_layers();
  return pairs.finish();
}

Counterparts counterparts_in(const Checkpoint& source, const Checkpoint& target) {
  const bool has_positions = std::ranges::any_of(source.entries(), is_positional) ||
                             std::ranges::any_of(target.entries(), is_positional);
  return has_positions ? pair_positional_weights(source, target)
                       : pair_named_weights(source, target);
}

}  // namespace

bool have_other_labels(const Entry& a, const Entry& b) {
  const std::string one = chosen_label(a);
  const std::string other = chosen_label(b);
  return !one.empty() && !other.empty() && one != other;
}

std::string chosen_label(const Entry& entry) {
  if (facts_of(entry).label.empty()) return {};
  std::string label;
  bool is_chosen = false;
  for (const std::string_view segment : split(facts_of(entry).label, '/')) {
    label.append(" ").append(without_serial(segment));
    is_chosen |= !is_keras_default_name(without_serial(segment));
  }
  return is_chosen ? label : "";
}

Counterparts pair_by_labels(const Checkpoint& source, const Checkpoint& target) {
  const Checkpoint from = without_model_name(source, target);
  const Checkpoint to = without_model_name(target, source);
  const auto own = [](const Checkpoint& whole, const Checkpoint& copy, const Entry* entry) {
    return entry != nullptr ? &whole.all_entries()[entry - copy.all_entries().data()] : nullptr;
  };
  Counterparts pairs;
  for (const auto& [wanted, found] : counterparts_in(from, to))
    pairs.emplace(own(target, to, wanted), own(source, from, found));
  return pairs;
}

}  // namespace tensorgraft
