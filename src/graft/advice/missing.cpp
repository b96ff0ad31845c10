#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "checkpoint/settings.h"
#include "graft/advice/advice.h"
#include "graft/new_columns.h"
#include "graft/shard_names.h"

namespace tensorgraft {
namespace {

/// Words for the usual features of a recommender. One feature may go by any word of its row.
constexpr auto feature_words = std::to_array<std::string_view>({
    "user uid member customer buyer visitor account",
    "item iid product sku goods movie video article ad",
    "shop store seller merchant vendor brand author publisher",
    "category cate cat genre tag topic",
    "age years birth birthday",
    "gender sex",
    "occupation job profession",
    "city town country region province state location geo zip zipcode",
    "time hour day weekday dow week month season date",
    "device os platform browser",
    "price cost",
});

/// A bit for each row of feature_words that has one of `words`, or 0 if any word is in none.
std::uint32_t kinds_of_features(const std::vector<std::string>& words) {
  std::uint32_t kinds = 0;
  for (const std::string& word : words) {
    const auto has_word = [&](std::string_view row) {
      return std::ranges::count(split(row, ' '), word) > 0;
    };
    const auto row = std::ranges::find_if(feature_words, has_word) - feature_words.begin();
    if (row == std::ssize(feature_words)) return 0;
    kinds |= 1U << row;
  }
  return kinds;
}

namespace is = matching::is;

/// A head may have a hidden layer or two of its own.
constexpr std::size_t most_head_matrices = 3;
/// Comparing names costs a pass over the spare weights for each layer. With more, nothing is
/// assumed.
constexpr std::size_t most_spare_weights = 2000;

/// Whether it is the bias of a weight that is restored.
bool is_new_bias(const Plan& plan, const Entry& entry) {
  const matching::Layer* layer = plan.target_layers().layer_of(entry);
  const Entry* weight = layer != nullptr && layer->at(matching::Leaf::bias).entry == &entry
                            ? layer->main().entry
                            : nullptr;
  // torch's recurrent layers have `bias_ih_l0` beside `weight_ih_l0`.
  if (const std::size_t at = entry.name.rfind("bias_");
      weight == nullptr && at != std::string::npos)
    weight = plan.target.find(std::string(entry.name).replace(at, 4, "weight"));
  return weight != nullptr && plan.decision_on(*weight).takes_source();
}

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

/// Which new weights are added to values that the old model had, so that they must start at zero.
class Summands {
 public:
  explicit Summands(const Plan& plan) : plan_(plan), layers_(plan.target_layers()) {
    for (const auto& [sizes, axes] : plan.axes().groups()) {
      for (const PairedAxis& axis : axes) {
        const std::int64_t added = axis.decision->added(axis.index);
        if (axis.use == AxisUse::input && added > 0 &&
            (!plan.axes().is_fed(axis) || axis.decision->is_proven(axis.index)))
          new_inputs_.insert(added);
        for (const Feature& feature : axis_of(axis.target(), axis.index).features)
          features_[feature.variable] |= feature.meets_others;
        if (axis.use == AxisUse::width) old_widths_.insert(sizes.second);
        has_logit_ |= axis.use == AxisUse::output && sizes == PairedAxes::Sizes(1, 1);
      }
    }
    must_columns_be_zero_ = NewColumns(plan).reader && do_tables_interact(plan);
    is_order_open_ = std::ranges::count(plan.doubts, "features", &Doubt::kind) > 0;
    for (const Decision* decision : plan.listed) {
      const Entry& target = *decision->target;
      if (decision->counterpart != nullptr || target.role != Role::weight ||
          !leader_of(target).empty())
        continue;
      has_new_layers_ |= layers_.is_matrix(target);
      if (!layers_.is_table(target)) continue;
      new_width_ += target.tensor.shape()[1];
      if (target.tensor.shape()[1] == 1) ++new_linear_tables_;
    }
  }

  bool has(const Entry& entry) const {
    const matching::Layer* layer = layers_.layer_of(entry);
    if (layer == nullptr || layers_.is_buffer(entry) || facts_of(entry).length_is_data)
      return false;
    const Entry& main = *layer->main().entry;
    if (is_new_bias(plan_, entry)) return true;
    // A new tower that ends in one logit is added to the old logit, or else is a task of its own.
    if (layers_.is_matrix(main))
      return has_logit_ && new_inputs_.empty() && layers_.size_for(main, AxisUse::output) == 1;
    if (!layers_.is_table(entry)) return false;
    // A graph shows whether the table goes anywhere but into a concatenation.
    if (!features_.empty() && !facts_of(entry).input.empty()) {
      if (const auto feature = features_.find(entry.name); feature != features_.end())
        return feature->second;
      if (entry.tensor.shape()[1] == 1) return true;
    }
    const bool has_old_width = old_widths_.contains(entry.tensor.shape()[1]);
    if (entry.tensor.shape()[1] == 1) {
      return (has_old_width || !has_new_layers_) && !new_inputs_.contains(new_width_) &&
             !new_inputs_.contains(new_linear_tables_);
    }
    if (layers_.has_attention() && layers_.is(entry, is::position | is::segment))
      return has_old_width;
    if (has_new_layers_) return false;
    return must_columns_be_zero_ || (has_old_width && new_inputs_.empty() && !is_order_open_);
  }

 private:
  const Plan& plan_;
  const Layers& layers_;
  /// How many inputs each concatenation has gained.
  std::set<std::int64_t> new_inputs_;
  /// By the name of each table in a concatenation: whether it meets others elsewhere.
  std::map<std::string_view, bool> features_;
  std::set<std::int64_t> old_widths_;
  std::int64_t new_width_ = 0;
  std::int64_t new_linear_tables_ = 0;
  bool has_logit_ = false;
  bool has_new_layers_ = false;
  bool is_order_open_ = false;
  bool must_columns_be_zero_ = false;
};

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

bool are_other_features(const Plan& plan, const Entry& source, const Entry& target) {
  const Layers& from = plan.source_layers();
  const Layers& to = plan.target_layers();
  if (!from.is_named_table(source) || !to.is_named_table(target) || to.has_attention())
    return false;
  const std::vector<std::string> old_words = matching::meaning_of(from.path_of(source)).words;
  const std::vector<std::string> new_words = matching::meaning_of(to.path_of(target)).words;
  std::array<std::vector<std::string>, 2> own;
  std::ranges::set_difference(old_words, new_words, std::back_inserter(own[0]));
  std::ranges::set_difference(new_words, old_words, std::back_inserter(own[1]));
  const std::array kinds{kinds_of_features(own[0]), kinds_of_features(own[1])};
  const auto keeps_name = [&](const Decision* weight) {
    return to.is_named_table(*weight->target) &&
           from.path_of(*weight->source) == to.path_of(*weight->target);
  };
  return kinds[0] != 0 && kinds[1] != 0 && (kinds[0] & kinds[1]) == 0 &&
         std::ranges::count_if(plan.weights, keeps_name) >= 2;
}

Choice::Option as_new(const Plan& plan, const Decisions& decisions) {
  const Summands summands(plan);
  Decisions zeroed;
  Decisions kept;
  for (const Decision* decision : decisions)
    (summands.has(*decision->target) ? zeroed : kept).push_back(decision);
  Choice::Option option = exclusion(plan, kept, "they are new");
  option.flags = std::move(option.flags) + flags_for("--zero", zeroed, plan);
  if (!zeroed.empty()) option.when = "they are new; what is added to old values starts at zero";
  return option;
}

std::optional<GraftOptions> with_new_features_kept(const Plan& plan, GraftOptions options) {
  const Layers& layers = plan.target_layers();
  std::set<const matching::Layer*> makers;
  std::set<std::string_view> inputs;
  for (const Decision* reader : plan.weights) {
    for (std::size_t axis = 0; reader->takes_source() && axis < reader->axes.size(); ++axis) {
      if (!reader->is_proven(axis)) continue;
      for (const Feature& feature : axis_of(*reader->target, axis).features) {
        const Entry* maker = plan.target.find(feature.variable);
        if (maker == nullptr || plan.decision_on(*maker).counterpart != nullptr) continue;
        makers.insert(layers.layer_of(*maker));
        if (!facts_of(*maker).input.empty()) inputs.insert(facts_of(*maker).input);
      }
    }
  }
  // A weight that has no place may be one of them under its old name.
  if (makers.empty() || !plan.unplaced.empty()) return std::nullopt;
  const Summands summands(plan);
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    if (decision->status != GraftStatus::missing) continue;
    if (facts_of(target).scales_others ||
        (!makers.contains(layers.layer_of(target)) && !inputs.contains(facts_of(target).input)))
      return std::nullopt;
    (summands.has(target) ? options.zero : options.exclude).push_back(target.name);
  }
  return options;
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
  const Layers& layers = plan.target_layers();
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
    // The keys of a table go with its values.
    const std::string& name = decision->target->name;
    const Entry* values = TableColumn::parse(name)
                              ? plan.target.find(std::string(parent_of(name, '-')) + "-values")
                              : nullptr;
    const Entry& target = values != nullptr ? *values : *decision->target;
    const matching::Layer* layer = layers.layer_of(target);
    const bool needs_no_source = layer == nullptr || layers.is_buffer(*layer->main().entry) ||
                                 plan.decision_on(*layer->main().entry).takes_source() ||
                                 is_new_bias(plan, target) || is_in_a_new_head(plan, target);
    const std::vector<std::string> names =
        needs_no_source ? std::vector<std::string>() : spares.candidates_for(target);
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
         "with "
         "optimize=False, or with do_constant_folding=False for torch's older exporter",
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
