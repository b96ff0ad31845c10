#include "edit/adapters/merge.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/attention.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "checkpoint/naming.h"
#include "checkpoint/outline.h"
#include "checkpoint/scales.h"
#include "checkpoint/settings.h"
#include "edit/adapters/base_weights.h"
#include "edit/adapters/experts.h"
#include "edit/results.h"

namespace tensorgraft {
namespace {

constexpr const char* dequantize_first = "Give --dequantize before it";

/// `[out, in, kernel...]` as a matrix with a row for each output.
Tensor as_matrix(const Tensor& factor) {
  const Shape& shape = factor.shape();
  return reshape(factor, {shape[0], element_count(Shape(shape.begin() + 1, shape.end()))});
}

/// DoRA gives the slice of each output the length that it has learnt.
Expression with_magnitude(const Expression& weight, const Tensor& magnitude,
                          std::size_t output_axis) {
  Shape shape(weight.shape().size(), 1);
  shape[output_axis] = weight.shape()[output_axis];
  AxisOrder axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::erase(axes, output_axis);
  return weight * (reshaped(magnitude, shape) / norm(weight, axes));
}

class AdapterMerge {
 public:
  AdapterMerge(const EditCall& call, std::span<const LowRankUpdate> updates,
               const AdapterConfig& config)
      : editor_(call.editor),
        overflow_(call.overflow),
        updates_(updates),
        config_(config),
        stated_alpha_(std::exchange(editor_.lora_alpha(), std::nullopt)),
        base_(editor_.entries()),
        quantized_(quantized_names(editor_.entries())) {}

  void replace(const Entry& saved) {
    const std::string name = plain_name_of(saved.name);
    const Entry* weight = base_.find(without_peft_wrappers(saved.name));
    if (weight == nullptr) return add_new(saved, name);
    Entry& result = result_for(*weight);
    const DType dtype = result.tensor.dtype();
    const bool are_floats = is_floating(dtype) && is_floating(saved.tensor.dtype());
    const std::shared_ptr<const Facts> facts = result.facts;
    result = computed(result, (are_floats ? cast(saved, dtype, overflow_) : saved).tensor, {});
    // The rows of a table that has gained tokens still stand for tokens.
    if (result.tensor.shape().size() == weight->tensor.shape().size()) result.facts = facts;
    // PEFT trains a copy of a module to save, and loads anything else into the shared tensor.
    config_.saves_copy_of(name) ? check_hidden_tie(*weight) : share_with_tied_names(*weight);
  }

  void add(const LowRankUpdate& update) {
    const Entry* weight =
        update.is_kohya ? base_.find_kohya(update.module) : base_.find(update.module + ".weight");
    if (weight != nullptr) return add_to_layer(update, *weight);
    const std::optional<ExpertUpdate> experts = expert_update(update, updates_, config_, base_);
    if (!experts) return unplaced_.push_back(plain_name_of(update.module));
    const Expression scale = scale_of(update, experts->parameter, experts->rank);
    for (const auto& [matrix, left, right] : experts->shares)
      add_sum(*matrix, product(scale * left, right));
  }

  void finish() {
    if (updated_.empty()) throw nothing_fits();
    // PEFT gives the output layer the table's update, or the table's copy.
    const auto is_dora = [](const LowRankUpdate& update) { return update.magnitude.has_value(); };
    if (config_.flag("ensure_weight_tying") && std::ranges::none_of(updates_, is_dora)) {
      for (const Entry& weight : editor_.entries()) {
        if (results_.contains(&weight) && !names_output_layer(weight.name))
          share_with_tied_names(weight);
      }
    }
    if (!unplaced_.empty()) editor_.concerns().add(std::array{partly_merged()});
    for (auto& [weight, result] : results_) added_.push_back(std::move(result));
    store_results(editor_, std::move(added_));
  }

 private:
  Entry& result_for(const Entry& weight) {
    if (quantized_.contains(weight.name))
      throw invalid_argument("{} is quantized. {}", in_quotes(weight.name), dequantize_first);
    return results_.try_emplace(&weight, weight).first->second;
  }

  void share_with_tied_names(const Entry& weight) {
    if (weight.tie == 0) return;
    for (const Entry& other : editor_.entries()) {
      const bool has_own_copy = config_.saves_copy_of(other.name) && results_.contains(&other) &&
                                !config_.flag("ensure_weight_tying");
      if (other.tie == weight.tie && &other != &weight && !has_own_copy)
        results_.insert_or_assign(&other, sharing(other, results_.at(&weight)));
    }
  }

  /// Adds a saved tensor that the model lacks, if it is a head for another task. Any other should
  /// have been found in the model, and counts as unplaced.
  void add_new(const Entry& saved, const std::string& name) {
    if (LayerNumber::in(name) || base_.has_node(parent_of(name, '.')) ||
        !config_.saves_copy_of(name))
      return unplaced_.push_back(name);
    // With `bias="all"`, PEFT saves a head's bias under two names.
    if (std::ranges::count(added_, name, &Entry::name) > 0) return;
    added_.push_back(
        computed({.name = name, .tensor = saved.tensor, .origin = name}, saved.tensor, {}));
  }

  /// A language model may store no output layer because that is tied to its table of tokens. Only a
  /// folder's config shows the tie, so without one, a change to the table raises a concern.
  void check_hidden_tie(const Entry& weight) {
    const auto is_like_it = [&](const Entry& other) {
      return other.tensor.shape() == weight.tensor.shape();
    };
    const auto is_in_name = [&](const char* word) { return contains(weight.name, word); };
    if (editor_.traits().settings || !config_.is_for_language_model() ||
        config_.flag("ensure_weight_tying") || weight.tensor.shape().size() != 2 ||
        std::ranges::none_of(std::array{"word_emb", "embed_tokens", "embed_in", "wte", "shared"},
                             is_in_name) ||
        std::ranges::count_if(editor_.entries(), is_like_it) > 1)
      return;
    editor_.concerns().raise(
        {{"adapter",
          {},
          "the adapter changes this table but not the output layer, which is not stored and so "
          "would change with it. Give the model's folder, so that the two can be untied"},
         {},
         "the model that loads the result has no output layer"},
        weight.name);
  }

  /// An update fits the rows in the order that they had when it was trained.
  void check_row_order(const Entry& weight) {
    const bool is_renamed = weight.name != weight.origin.view();
    const SettingsPtr& settings = editor_.traits().settings;
    const bool keeps_foreign_order =
        settings && settings->library != "transformers" &&
        AttentionLayout(settings.get()).rotary == RotaryLayout::pairs &&
        (contains(weight.name, ".q_proj.") || contains(weight.name, ".k_proj."));
    const bool is_flipped = weight.lineage && weight.lineage->is_transposed_square;
    const bool is_doubtful = is_renamed ? keeps_foreign_order && !is_reordered(weight)
                                        : is_reordered(weight) || is_flipped;
    if (!is_doubtful) return;
    editor_.concerns().raise(
        {{"adapter",
          {},
          is_renamed ? "these have transformers' names, but not its rotary layout. Give --rotary "
                       "before the merge"
                     : "an earlier edit has reordered these. Merge the adapter first"},
         {},
         "the adapter was trained on the rows in their present order"},
        weight.name);
  }

  Expression scale_of(const LowRankUpdate& update, std::string_view path, std::int64_t rank) const {
    const std::string module = plain_name_of(path);
    const auto divisor = static_cast<double>(rank);
    if (update.alpha && !stated_alpha_)
      return in_precision(reshaped(*update.alpha, {}), DType::float32) / divisor;
    std::optional<double> alpha = stated_alpha_ ? stated_alpha_ : config_.alpha_for(module, rank);
    if (!alpha && update.has_default_alpha) alpha = divisor;
    if (!alpha) {
      throw not_found(
          "the update's strength is not known, as there is no {} beside the file. Put it there. If "
          "the run used neither use_rslora nor alpha_pattern, you may instead first give "
          "--lora-alpha with its lora_alpha",
          adapter_config_name);
    }
    return *alpha / (config_.flag("use_rslora", module) ? std::sqrt(divisor) : divisor);
  }

  /// Whether the weight is `[in, out]`. PEFT's own flag is that of the last layer that it wrapped.
  bool is_transposed(const LowRankUpdate& update, const Entry& weight) const {
    const Shape& shape = weight.tensor.shape();
    if (update.is_embedding || shape.size() != 2) return update.is_embedding;
    if (shape[0] != shape[1]) return shape[0] != update.up.shape()[0];
    return base_.is_transposed_like_neighbours(weight).value_or(
        config_.flag("fan_in_fan_out", update.module));
  }

  void require_fit(const LowRankUpdate& update, const Entry& weight, bool transposes) const {
    const Shape& shape = weight.tensor.shape();
    const Shape up = as_matrix(update.up).shape();
    const Shape down = as_matrix(update.down).shape();
    // Only a table, or a layer of GPT-2's kind, is stored the other way round.
    const bool may_transpose = update.is_embedding ||
                               config_.flag("fan_in_fan_out", update.module) ||
                               base_.is_transposed_like_neighbours(weight) == true;
    if (shape.size() >= 2 && up[1] == down[0] && down[0] > 0 &&
        (transposes ? may_transpose && shape == Shape{down[1], up[0]}
                    : as_matrix(weight.tensor).shape() == Shape{up[0], down[1]}))
      return;
    throw invalid_argument(
        "factors of shapes {} and {} do not fit the shape {} of {}. Was the adapter trained on "
        "this model?",
        to_string(update.up.shape()), to_string(update.down.shape()), to_string(shape),
        in_quotes(weight.name));
  }

  void add_to_layer(const LowRankUpdate& update, const Entry& weight) {
    const Entry& current = result_for(weight);
    const Shape shape = current.tensor.shape();
    const Tensor up = as_matrix(update.up);
    const Tensor down = as_matrix(update.down);
    const bool transposes = is_transposed(update, current);
    require_fit(update, current, transposes);
    const Expression scale = scale_of(update, update.module, down.shape()[0]);
    add_sum(weight, transposes ? product(transposed(down), scale * transposed(up))
                               : reshaped(product(scale * up, down), shape));
    if (update.is_embedding) check_hidden_tie(weight);
    check_row_order(weight);
    if (update.magnitude) {
      change(weight, [&](const Expression& sum) {
        return with_magnitude(sum, *update.magnitude, transposes ? 1 : 0);
      });
    }
    if (!update.up_bias) return;
    const Entry* bias = base_.bias_of(weight);
    if (bias == nullptr) return unplaced_.push_back(update.module + ".lora_B.bias");
    add_sum(*bias, scale * *update.up_bias);
  }

  void add_sum(const Entry& weight, const Expression& update) {
    if (!updated_.insert(&weight).second) {
      throw invalid_argument(
          "another update is for {} too. If they are for different models of a pipeline, merge "
          "into the pipeline's folder",
          in_quotes(weight.name));
    }
    change(weight, [&](const Expression& values) {
      if (values.shape() == update.shape()) return values + update;
      throw invalid_argument("an update of shape {} does not fit the shape {} of {}",
                             to_string(update.shape()), to_string(values.shape()),
                             in_quotes(weight.name));
    });
  }

  void change(const Entry& weight, const std::function<Expression(const Expression&)>& update) {
    Entry& result = result_for(weight);
    if (!is_floating(result.tensor.dtype()))
      throw invalid_argument("{} holds no floats. {}", in_quotes(weight.name), dequantize_first);
    result = merged(std::move(result), update, overflow_);
  }

  Error nothing_fits() const {
    if (!quantized_.empty())
      return invalid_argument("the model is quantized. {}", dequantize_first);
    const std::string module = plain_name_of(updates_[0].module);
    return not_found("the model has no weight for any module of the adapter, such as {}",
                     in_quotes(module))
        .with_hint(editor_.hint_for(module + ".weight"));
  }

  Concern partly_merged() const {
    return {
        {"adapter",
         {},
         formatted("the model has no weight for {} of the adapter: {}. {}",
                   counted(unplaced_.size(), "part"), some_of(unplaced_),
                   !quantized_.empty() ? dequantize_first
                                       : "If it has them under other names, rename it first. If "
                                         "one is a tied output layer, give the model's folder")},
        {},
        "those parts are for another model, such as a pipeline's text encoder"};
  }

  Editor& editor_;
  Overflow overflow_;
  std::span<const LowRankUpdate> updates_;
  const AdapterConfig& config_;
  std::optional<double> stated_alpha_;
  BaseWeights base_;
  std::unordered_set<std::string_view> quantized_;
  /// By the editor's entry.
  std::map<const Entry*, Entry> results_;
  std::set<const Entry*> updated_;
  std::vector<Entry> added_;
  std::vector<std::string> unplaced_;
};

}  // namespace

void merge_adapter(const EditCall& call, std::span<const LowRankUpdate> updates,
                   std::span<const Entry> saved, const AdapterConfig& config) {
  AdapterMerge merge(call, updates, config);
  for (const Entry& weight : saved) merge.replace(weight);
  for (const LowRankUpdate& update : updates)
    within_tensor(plain_name_of(update.module), [&] { merge.add(update); });
  merge.finish();
}

}  // namespace tensorgraft
