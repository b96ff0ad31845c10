// Pairs the features that two graphs show on one axis.

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "graft/indices/concatenation.h"

namespace tensorgraft {
namespace {

bool fills(std::span<const Feature> features, std::int64_t size) {
  for (const Feature& feature : features) {
    if (feature.width <= 0 || feature.width > size) return false;
    size -= feature.width;
  }
  return size == 0 && !features.empty();
}

bool has_graph(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.entries(), [](const Entry& entry) {
    return axis_of(entry, 0).has_ids() || axis_of(entry, 0).kind == Axis::Kind::features;
  });
}

class GraphFeatures {
 public:
  GraphFeatures(const Plan& plan, std::vector<Feature> from, std::vector<Feature> to)
      : from_(std::move(from)), to_(std::move(to)) {
    // From here on each of the target's variables is called by the origin of its source, or else
    // `new NAME`.
    for (Feature& feature : to_) {
      const Entry* variable = plan.target.find(feature.variable);
      const Entry* source = variable != nullptr ? plan.decision_on(*variable).counterpart : nullptr;
      if (source != nullptr) feature.variable = source->origin.string();
      if (source == nullptr && !feature.variable.empty())
        one_sided_.insert(feature.variable.insert(0, "new "));
    }
    std::set<std::string_view> unplaced;
    for (const Entry* entry : plan.unplaced) unplaced.insert(entry->origin.view());
    for (const Feature& feature : from_) {
      const auto has_origin = [&](const Entry& entry) {
        return entry.origin.view() == feature.variable;
      };
      const bool is_dropped = plan.source.find(feature.variable) == nullptr &&
                              std::ranges::none_of(plan.source.entries(), has_origin);
      if (!feature.variable.empty() && (is_dropped || unplaced.contains(feature.variable)))
        one_sided_.insert(feature.variable);
    }
  }

  /// Gives a side without a concatenation the one input that both sides have, if there is just one.
  bool complete(std::int64_t from_size, std::int64_t to_size) {
    std::vector<Feature>& single = from_.empty() ? from_ : to_;
    if (!single.empty()) return true;
    std::vector<Feature> shared;
    std::ranges::copy_if(
        from_.empty() ? to_ : from_, std::back_inserter(shared), [&](const Feature& feature) {
          return !feature.variable.empty() && !one_sided_.contains(feature.variable);
        });
    if (shared.size() != 1 || shared[0].width != (from_.empty() ? from_size : to_size))
      return false;
    single = shared;
    return true;
  }

  Concatenation pair() const {
    Concatenation found{blocks_of(from_), blocks_of(to_), true};
    // Several inputs with one key pair up in turn only if there are as many on both sides.
    std::map<std::string_view, std::array<std::vector<std::int64_t>, 2>> widths;
    for (const Block& block : found.from) widths[block.key][0].push_back(block.width);
    for (const Block& block : found.to) widths[block.key][1].push_back(block.width);
    std::set<std::string_view> rigid;
    for (const auto& [features, blocks] : {std::tie(from_, found.from), std::tie(to_, found.to)}) {
      for (std::size_t i = 0; i < features.size(); ++i) {
        if (!features[i].grows_at_end) rigid.insert(blocks[i].key);
      }
    }
    for (const auto& [key, sides] : widths) {
      const bool is_on_both = !sides[0].empty() && !sides[1].empty();
      if (is_on_both && (sides[0].size() != sides[1].size() ||
                         (sides[0] != sides[1] && (key == "\n" || rigid.contains(key)))))
        found.is_order_known = false;
    }
    // An input that went may be the one that came, unless a weight went and another came with them.
    for (std::size_t i = 0; i < from_.size(); ++i) {
      for (std::size_t j = 0; widths[found.from[i].key][1].empty() && j < to_.size(); ++j) {
        if (widths[found.to[j].key][0].empty() && from_[i].width == to_[j].width &&
            !(one_sided_.contains(from_[i].variable) && one_sided_.contains(to_[j].variable))) {
          found.is_order_known = false;
        }
      }
    }
    return found;
  }

 private:
  std::vector<Block> blocks_of(const std::vector<Feature>& features) const {
    std::map<std::string_view, int> most_uses;
    for (const std::vector<Feature>* side : {&from_, &to_}) {
      std::map<std::string_view, int> uses;
      for (const Feature& feature : *side)
        most_uses[feature.variable] =
            std::max(most_uses[feature.variable], ++uses[feature.variable]);
    }
    std::vector<Block> blocks;
    for (const Feature& feature : features) {
      // Features may share a table.
      const bool needs_name = feature.variable.empty() || most_uses[feature.variable] > 1;
      std::string_view variable = feature.variable;
      if (variable.starts_with("new ")) variable.remove_prefix(4);
      // Keras' own files give a layer only a position.
      const bool has_name = !feature.name.empty() && (needs_name || contains(variable, "/vars/"));
      std::string name(has_name ? feature.name : layer_name(variable));
      blocks.push_back({feature.variable + "\n" + (needs_name ? feature.name : ""),
                        name.empty() ? "input" : name, feature.width});
    }
    return blocks;
  }

  static std::string_view layer_name(std::string_view variable) {
    const std::string_view column = feature_column_of(variable).name;
    const std::string_view layer = parent_of(variable, '/');
    return !column.empty() ? column : layer.empty() ? variable : layer;
  }

  std::vector<Feature> from_;
  std::vector<Feature> to_;

  /// The variables that only one of the two models has.
  std::set<std::string, std::less<>> one_sided_;
};

}  // namespace

std::optional<Concatenation> concatenation_in_graphs(const Plan& plan, const Decision& decision,
                                                     std::size_t axis) {
  const std::vector<Feature>& from = axis_of(decision.unresized_source(), axis).features;
  const std::vector<Feature>& to = axis_of(*decision.target, axis).features;
  const std::int64_t from_size = decision.from().shape()[axis];
  if (from.empty() && to.empty()) return std::nullopt;
  if (!(from.empty() ? has_graph(plan.source) : fills(from, from_size)) ||
      !(to.empty() ? has_graph(plan.target) : fills(to, decision.size(axis)))) {
    return std::nullopt;
  }
  GraphFeatures features(plan, from, to);
  return features.complete(from_size, decision.size(axis)) ? std::optional(features.pair())
                                                           : std::nullopt;
}

}  // namespace tensorgraft
