#include "graft/warnings.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "checkpoint/settings.h"

namespace tensorgraft {
namespace {

constexpr std::size_t most_layer_warnings = 3;

/// Calls `visit(stem, number)` for each segment that ends in a number: `layers.` and `3`.
template <typename Visit>
void for_each_number(std::string_view name, char separator, const Visit& visit) {
  for (const std::string_view segment : split(name, separator)) {
    const std::string_view number = split_trailing_number(segment).second;
    if (!number.empty()) visit(name.substr(0, number.data() - name.data()), number);
  }
}

using Layers = std::map<std::string_view, std::set<std::string_view>>;

Layers layers_of(const Checkpoint& checkpoint, char separator) {
  Layers layers;
  for (const Entry& entry : checkpoint.entries()) {
    if (entry.role != Role::weight) continue;
    for_each_number(entry.name, separator,
                    [&](auto stem, auto number) { layers[stem].insert(number); });
  }
  return layers;
}

void warn_of_layer_counts(const Plan& plan, std::vector<std::string>& warnings) {
  const char separator = plan.target.traits().separator;
  std::set<std::string_view> paired_by_name;
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    if (target.role == Role::weight && decision->takes_source() &&
        decision->source->name == target.name) {
      for_each_number(target.name, separator,
                      [&](auto stem, auto) { paired_by_name.insert(stem); });
    }
  }
  Layers source = layers_of(plan.source, separator);
  Layers target = layers_of(plan.target, separator);
  std::vector<std::string> differences;
  for (const std::string_view stem : paired_by_name) {
    if (source[stem].size() == target[stem].size() || source[stem].empty()) continue;
    differences.push_back(formatted("{}N ({} in the source, {} in the target)", printable(stem),
                                    source[stem].size(), target[stem].size()));
  }
  if (differences.empty()) return;
  if (const std::size_t count = differences.size(); count > most_layer_warnings) {
    differences.resize(most_layer_warnings);
    differences.push_back(formatted("and {} more", count - most_layer_warnings));
  }
  warnings.push_back(
      formatted("the number of layers differs, so equal names may mean different "
                "layers: {}. Unless the change is at the end, pair them with --map",
                joined(differences, ", ")));
}

/// How many parts a table has along its rows, which is what a "mod" lookup divides ids by.
std::size_t row_parts(const Entry& entry) {
  std::set<std::int64_t> starts{0};
  for (const Partition& partition : entry.partitions) {
    if (!partition.box.start.empty()) starts.insert(partition.box.start[0]);
  }
  return starts.size();
}

void warn_of_moving_ids(const Plan& plan, std::vector<std::string>& warnings) {
  std::vector<std::string> resized;
  std::vector<std::string> repartitioned;
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    if (target.role != Role::weight || !decision->takes_source()) continue;
    const Entry& source = *decision->source;
    if (source.partitions.empty() && target.partitions.empty()) continue;
    if (decision->status == GraftStatus::resized) {
      resized.push_back(target.name);
    } else if (row_parts(source) != row_parts(target) && target.tensor.shape().size() > 1) {
      repartitioned.push_back(target.name);
    }
  }
  if (!resized.empty()) {
    warnings.push_back(
        formatted("resized partitioned tables keep each row's number, which suits "
                  "\"div\" lookup. Under \"mod\" or hashed lookup, ids move to other "
                  "rows: {}",
                  some_of(resized)));
  }
  if (!repartitioned.empty()) {
    warnings.push_back(
        formatted("the number of parts changes, so under \"mod\" lookup ids move to "
                  "other rows (\"div\" is safe): {}",
                  some_of(repartitioned)));
  }
}

/// The target's config goes into the output. Without one, the source's is likely to be used.
void warn_of_vocab_size(const Plan& plan, std::vector<std::string>& warnings) {
  if (plan.count(GraftStatus::resized) == 0) return;
  const SettingsPtr& own = plan.target.traits().settings;
  const Traits& configured = (own && own->vocabulary ? plan.target : plan.source).traits();
  for (const Decision* decision : plan.listed) {
    if (decision->status != GraftStatus::resized) continue;
    const auto note = stale_vocabulary_note(configured, decision->from().shape(),
                                            decision->target->tensor.shape());
    if (note && std::ranges::count(plan.source.traits().notes, *note) == 0)
      return warnings.push_back(*note);
  }
}

void warn_of_rows_without_tokens(const Plan& plan, std::vector<std::string>& warnings) {
  std::vector<std::string> names;
  for (const Decision* decision : plan.listed) {
    if (decision->tokens && decision->takes_source() && decision->target->role == Role::weight &&
        decision->from().shape()[decision->token_axis] > decision->tokens->old_size()) {
      names.push_back(decision->target->name);
    }
  }
  if (names.empty()) return;
  warnings.push_back(
      "the source has rows past the end of the old vocabulary, which are not taken. If they are "
      "added tokens and not padding, give tokenizer.json as the vocabulary: " +
      some_of(names));
}

/// An output layer that is not tied has a row for each token too.
void warn_of_unmoved_rows(const Plan& plan, std::vector<std::string>& warnings) {
  std::set<std::pair<std::int64_t, std::int64_t>> sizes;
  for (const Decision* decision : plan.listed) {
    if (!decision->tokens || !decision->takes_source()) continue;
    sizes.emplace(decision->from().shape()[decision->token_axis],
                  decision->target->tensor.shape()[decision->token_axis]);
  }
  std::vector<std::string> names;
  for (const Decision* decision : sizes.empty() ? decltype(plan.listed)() : plan.listed) {
    if (decision->tokens || decision->source == nullptr || decision->target->role != Role::weight)
      continue;
    const Shape& from = decision->from().shape();
    const Shape& to = decision->target->tensor.shape();
    for (std::size_t axis = 0; axis < from.size() && from.size() == to.size(); ++axis) {
      if (!sizes.contains({from[axis], to[axis]})) continue;
      names.push_back(decision->target->name);
      break;
    }
  }
  if (names.empty()) return;
  warnings.push_back(
      "these have an axis as long as the vocabulary, but do not move with the tokens. An output "
      "layer needs a --vocab of its own, and not --resize: " +
      some_of(names));
}

void warn_of_fresh_slots(const Plan& plan, std::vector<std::string>& warnings) {
  std::size_t fresh = 0;
  std::vector<std::string> counters;
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    if (target.role == Role::slot && !decision->takes_source()) ++fresh;
    if (target.role == Role::optimizer && decision->takes_source()) counters.push_back(target.name);
  }
  if (fresh == 0 || counters.empty()) return;
  warnings.push_back(
      formatted("the optimizer's counters ({}) come from the source, with {} fresh. "
                "--drop-optimizer starts both afresh",
                some_of(counters, 2), counted(fresh, "slot")));
}

}  // namespace

std::vector<std::string> warnings_about(const Plan& plan) {
  std::vector<std::string> warnings;
  if (plan.paired_by_label > 0) {
    warnings.push_back(formatted(
        "paired {} by layer name or place in the model, since Keras stores them under their "
        "positions. --json lists each source",
        counted(plan.paired_by_label, "weight")));
  }
  const std::string node = weights_node_of(plan.source);
  if (!node.empty() && plan.count(GraftStatus::missing) > 0 &&
      node != weights_node_of(plan.target)) {
    warnings.push_back("in the source, " + root_hint(node));
  }
  warn_of_moving_ids(plan, warnings);
  warn_of_vocab_size(plan, warnings);
  warn_of_rows_without_tokens(plan, warnings);
  warn_of_unmoved_rows(plan, warnings);
  warn_of_layer_counts(plan, warnings);
  warn_of_fresh_slots(plan, warnings);
  return warnings;
}

}  // namespace tensorgraft
