// Tensors without a source: whether they are new, or the source may have them under other names.

#include <algorithm>
#include <set>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "checkpoint/settings.h"
#include "graft/advice/advice.h"
#include "graft/key_value.h"
#include "graft/shard_names.h"

namespace tensorgraft {
namespace {

namespace is = matching::is;

/// A head may have a hidden layer or two of its own.
constexpr std::size_t most_head_matrices = 3;
/// Comparing names costs a pass over the spare weights for each layer. With more, nothing is
/// assumed.
constexpr std::size_t most_spare_weights = 2000;

/// The source's trained weights that are not restored, and that the user has not sent away.
class SpareWeights {
 public:
  explicit SpareWeights(const Plan& plan) : plan_(plan), layers_(plan.source_layers()) {
    std::set<std::int64_t> inputs;
    for (const Decision* weight : plan.weights) {
      if (layers_.is_matrix(*weight->source))
        inputs.insert(layers_.size_for(*weight->source, AxisUse::input));
      if (weight->cause == Cause::shape) add(*weight->source, false);
    }
    for (const Entry* entry : plan.unplaced) add(*entry, true);
    // What is not a head may have become the missing layers, by a split, a join or a stack.
    std::size_t matrices = 0;
    for (const Spare& spare : spares_) {
      if (!spare.is_unplaced || !layers_.is_matrix(*spare.entry) ||
          layers_.is(*spare.entry, is::head | is::pooler))
        continue;
      const bool is_inner = matching::any_of(layers_.layer_of(*spare.entry)->own_concepts,
                                             is::qkv | is::gate | is::up | is::down) ||
                            layers_.is(*spare.entry, is::attention | is::recurrent);
      has_hidden_layers_ |= is_inner || ++matrices > most_head_matrices ||
                            inputs.contains(layers_.size_for(*spare.entry, AxisUse::output));
    }
  }

  /// The names of those that the target's layer may have come from.
  std::vector<std::string> candidates_for(const Entry& target) const {
    const Layers& own = plan_.target_layers();
    const Entry& main = *own.layer_of(target)->main().entry;
    const matching::Meaning meaning = matching::meaning_of(own.path_of(target));
    const bool is_table = own.is_table(main);
    const std::string_view own_node = node_of(target.name);
    const char separator = plan_.source.traits().separator;
    std::vector<std::string> names;
    for (const Spare& spare : spares_) {
      const Entry& source = *spare.entry;
      const bool is_source_table = layers_.is_table(source);
      const bool has_size =
          source.tensor.elements() == main.tensor.elements() &&
          !matching::contradict(meaning.concepts, spare.meaning.concepts) &&
          (source.tensor.shape().size() > 1) == (main.tensor.shape().size() > 1) &&
          (!is_table || std::ranges::is_permutation(source.tensor.shape(), main.tensor.shape())) &&
          !are_other_features(plan_, source, main);
      // A layer may be stored in factors on one side.
      const std::string_view node = node_of(source.name);
      const bool is_within = facts_of(target).label.empty() && !node.empty() && !own_node.empty() &&
                             (node == own_node || below(node, own_node, separator) ||
                              below(own_node, node, separator)) &&
                             !is_source_table && !is_table;
      const bool is_related = is_table == is_source_table &&
                              (is_table ? are_related_tables(main, meaning, spare)
                                        : has_hidden_layers_ && !own.is(target, is::head));
      if (has_size ||
          (spare.is_unplaced && (is_within || is_related || spares_.size() > most_spare_weights)))
        names.push_back(shown_name(source));
      if (names.size() > 4) break;
    }
    return names;
  }

 private:
  struct Spare {
    const Entry* entry;
    bool is_unplaced;
    matching::Meaning meaning;
  };

  /// A layer is known by its main weight.
  void add(const Entry& entry, bool is_unplaced) {
    if (layers_.is_buffer(entry) || layers_.layer_of(entry)->main().entry != &entry ||
        spares_.size() > most_spare_weights)
      return;
    spares_.push_back({&entry, is_unplaced, matching::meaning_of(layers_.path_of(entry))});
  }

  /// A table may have been renamed as it grew, or have been joined with others.
  bool are_related_tables(const Entry& table, const matching::Meaning& meaning,
                          const Spare& spare) const {
    if (facts_of(table).length_is_data && facts_of(*spare.entry).length_is_data)
      return table.tensor.shape()[1] == spare.entry->tensor.shape()[1];
    return !matching::have_own_words(meaning, spare.meaning) &&
           !matching::contradict(meaning.concepts, spare.meaning.concepts);
  }

  const Plan& plan_;
  const Layers& layers_;
  std::vector<Spare> spares_;
  bool has_hidden_layers_ = false;
};

/// The names of the spare weights that a missing tensor may have come from.
std::vector<std::string> possible_sources(const Plan& plan, const SpareWeights& spares,
                                          const Entry& missing) {
  // The keys of a table go with its values.
  const Entry* values =
      TableColumn::parse(missing.name) ? values_of_table(plan.target, missing) : nullptr;
  const Entry& target = values != nullptr ? *values : missing;
  const Layers& layers = plan.target_layers();
  const matching::Layer* layer = layers.layer_of(target);
  const bool needs_no_source = layer == nullptr || layers.is_buffer(*layer->main().entry) ||
                               plan.decision_on(*layer->main().entry).takes_source() ||
                               is_new_bias(plan, target) || is_in_a_new_head(plan, target);
  return needs_no_source ? std::vector<std::string>() : spares.candidates_for(target);
}

}  // namespace

bool is_in_a_new_head(const Plan& plan, const Entry& entry) {
  const SettingsPtr& from = plan.source.traits().settings;
  const SettingsPtr& to = plan.target.traits().settings;
  const bool has_other_task = from && to && from->model_type == to->model_type &&
                              !from->architecture.empty() && !to->architecture.empty() &&
                              from->architecture != to->architecture;
  return has_other_task && !contains(entry.name, "layer") &&
         !plan.target_layers().is_table(entry) && 2 * plan.taken() > plan.listed.size();
}

void advise_on_missing(const Plan& plan, const Decisions& missing, Counsel& counsel) {
  if (missing.empty()) return;
  if (is_named_as_one_shard(plan.source) || plan.source.traits().partial) {
    counsel.audit.choices.push_back(
        {target_names(missing),
         "the source seems to be one shard of a model, whose other files may have these",
         {as_new(plan, missing)}});
    return;
  }
  const SpareWeights spares(plan);
  Decisions fresh;
  Decisions doubtful;
  std::vector<std::string> candidates;
  const auto is_derived = [](const Entry* entry) { return facts_of(*entry).is_derived; };
  const bool has_derived_spares = std::ranges::any_of(plan.unplaced, is_derived);
  Decisions derived;
  Decisions factors;
  for (const Decision* decision : missing) {
    if (has_derived_spares || is_derived(decision->target) ||
        facts_of(*decision->target).scales_others) {
      (facts_of(*decision->target).scales_others ? factors : derived).push_back(decision);
      continue;
    }
    const std::vector<std::string> names = possible_sources(plan, spares, *decision->target);
    (names.empty() ? fresh : doubtful).push_back(decision);
    std::ranges::copy_if(names, std::back_inserter(candidates), [&](const std::string& one) {
      return candidates.size() < 8 && std::ranges::count(candidates, one) == 0;
    });
  }
  counsel.suggest(as_new(plan, fresh).flags);
  if (!derived.empty()) {
    counsel.audit.choices.push_back(
        {target_names(derived),
         "an exporter has computed values from weights, and stored only those. Export the model "
         "with optimize=False, or with do_constant_folding=False for torch's older exporter",
         {exclusion(plan, derived, "no trained weight of the source went into them")}});
  }
  if (!factors.empty()) {
    counsel.audit.choices.push_back(
        {target_names(factors),
         "these are new, and are multiplied or averaged with other values",
         {{flags_for("--zero", factors, plan),
           "each product is a new term, which is added to the old ones"},
          exclusion(plan, factors,
                    "they change an old product or average, and the outputs may change")}});
  }
  if (doubtful.empty()) return;
  counsel.audit.choices.push_back({target_names(doubtful),
                                   "no source was found for these, but it may be among the weights "
                                   "that are not restored, such as " +
                                       some_of(candidates),
                                   {as_new(plan, doubtful)}});
}

}  // namespace tensorgraft
