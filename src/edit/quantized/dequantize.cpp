// The edit that replaces quantized weights and their scales by floats.

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/lineage.h"
#include "checkpoint/outline.h"
#include "checkpoint/scales.h"
#include "checkpoint/settings.h"
#include "edit/companions.h"
#include "edit/quantized/families.h"
#include "edit/quantized/leftovers.h"
#include "edit/verbs.h"

namespace tensorgraft {
namespace quantized_weights {
namespace {

/// The tensors say which family a weight has, and the family checks that against the config.
Tensor values_of(Weight& weight) {
  const DType dtype = weight.stored().dtype();
  const std::string& method = weight.scheme().method;
  if (weight.stored().impl().has_scales()) return from_torch_affine(weight);
  if (info(dtype).kind == DTypeKind::opaque) return from_ggml_blocks(weight);
  if (weight.has(".absmax") || weight.has(".quant_map")) return from_bitsandbytes_4bit(weight);
  if (is_floating(dtype) && !is_float8(dtype)) {
    throw unimplemented(
        "it has a scale but is stored as {}, so the scale may have been applied already. If an "
        "edit has cast it, put --dequantize first",
        name_of(dtype));
  }
  if (weight.has(".SCB") || weight.has(".weight_format")) return from_bitsandbytes_8bit(weight);
  if (weight.is_stored_as(".qweight")) return from_gptq_or_awq(weight);
  if (weight.is_stored_as("_blocks")) return from_mxfp4(weight);
  if (method == "modelopt") return from_modelopt(weight);
  if (method == "compressed-tensors" || weight.is_stored_as("weight_packed") ||
      weight.has("weight_zero_point"))
    return from_compressed_tensors(weight);
  return from_fp8(weight);
}

Error scale_of_unknown_name() {
  return not_found(
      "its scale is missing, or has a name that is not known. If the weight is to be multiplied by "
      "another tensor, first rename that to end in weight_scale");
}

/// Each component of a pipeline has a config of its own, and so has each checkpoint that was added.
class Schemes {
 public:
  Schemes(const Traits& traits, std::span<const Entry> entries) : whole_(traits, entries) {
    for (const Entry& entry : entries) {
      if (const SettingsPtr& own = facts_of(entry).own_settings; own && !added_.contains(own))
        added_.emplace(own, Scheme({.settings = own}, {}));
    }
    if (!traits.outline) return;
    for (const auto& [name, own] : traits.outline->components)
      components_.emplace(name, Scheme(own, {}));
  }

  const Scheme& of(const Entry& entry) const {
    if (const SettingsPtr& own = facts_of(entry).own_settings) return added_.at(own);
    const std::string_view origin = entry.origin.view();
    const auto found = components_.find(origin.substr(0, origin.find('.')));
    return found != components_.end() ? found->second : whole_;
  }

 private:
  Scheme whole_;
  std::map<std::string, Scheme, std::less<>> components_;
  std::map<SettingsPtr, Scheme> added_;
};

class Dequantizer {
 public:
  Dequantizer(const EditCall& call, DType dtype)
      : editor_(call.editor),
        entries_(editor_.entries().begin(), editor_.entries().end()),
        dtype_(dtype),
        overflow_(call.overflow),
        schemes_(editor_.traits(), entries_) {
    // An earlier edit may have given a scale a name by which it is known.
    describe(entries_, nullptr);
    scaled_ = scaled_weights(entries_);
    for (const Entry& entry : entries_) {
      if (relation_of(entry) == Relation::scale) tables_[entry.variable].push_back(&entry);
    }
  }

  void apply() {
    std::vector<const Entry*> weights;
    std::vector<const Entry*> others;
    for (const Entry& entry : entries_) {
      if (entry.role == Role::bookkeeping || is_orphan(entry) ||
          relation_of(entry) == Relation::scale)
        continue;
      const bool is_quantized = tables_.contains(entry.name) || carries_own_scales(entry);
      (is_quantized ? weights : others).push_back(&entry);
    }
    for (const Entry* weight : weights) within_tensor(weight->name, [&] { replace(*weight); });
    const std::unordered_set<std::string_view> obsolete =
        handle_unquantized(others, Leftovers(weights));
    if (weights.empty()) throw not_found("no tensor is quantized");

    editor_.change_extras(&Extras::dequantized);
    editor_.substitute(std::move(replacements_));
    editor_.drop([&](const Entry& entry) { return obsolete.contains(entry.name); });
    forget_quantization(editor_.traits(), dtype_);
    if (!editor_.traits().outline) return;
    auto outline = std::make_shared<Outline>(*editor_.traits().outline);
    for (auto& [name, traits] : outline->components) forget_quantization(traits, dtype_);
    editor_.traits().outline = std::move(outline);
  }

 private:
  std::span<const Entry* const> tables_of(const Entry& weight) const {
    const auto found = tables_.find(weight.name);
    return found != tables_.end() ? found->second : std::span<const Entry* const>();
  }

  void put(const Entry& old, Entry entry) {
    std::string name = entry.name;
    replacements_.push_back({position_of(old), {std::move(entry)}, std::move(name)});
  }

  std::size_t position_of(const Entry& entry) const { return &entry - entries_.data(); }

  void replace(const Entry& entry) {
    const std::span<const Entry* const> tables = tables_of(entry);
    Weight weight(entry, tables, schemes_.of(entry), dtype_, overflow_);
    const Tensor values = values_of(weight);
    weight.require_all_used();

    std::vector<const Entry*> inputs{&entry};
    inputs.insert(inputs.end(), tables.begin(), tables.end());
    Entry result = computed(entry, values, inputs);
    result.name = float_name(entry.name);
    change_facts(result, [&](Facts& facts) {
      facts.own_settings.reset();
      // The stored axes were packed or swapped. The editor works out what the new ones stand for.
      if (result.name != entry.name) facts.axes.clear();
    });
    if (entry.tie != 0) keep_tie(entry, result);
    for (const Entry* table : tables)
      replacements_.push_back({position_of(*table), {}, result.name});
    put(entry, std::move(result));
  }

  /// Tied codes stay one tensor only if their tables are tied as well.
  void keep_tie(const Entry& entry, Entry& result) {
    const auto [first, is_new] = tied_.try_emplace(entry.tie, &entry, result.tensor);
    const auto& [other, values] = first->second;
    const auto are_tied = [](const Entry* a, const Entry* b) {
      return a->tie != 0 && a->tie == b->tie;
    };
    if (is_new || std::ranges::is_permutation(tables_of(entry), tables_of(*other), are_tied)) {
      result.tensor = values;
    } else {
      result.tie = 0;
      result.implied = false;
    }
  }

  /// Checks the entries that are no quantized weights, and updates those that are tied to one or
  /// packed with one. Returns the names of those that the plain model does not have.
  std::unordered_set<std::string_view> handle_unquantized(std::span<const Entry* const> others,
                                                          const Leftovers& leftovers) {
    std::unordered_set<std::string_view> obsolete;
    for (const Entry* entry : others) {
      if (const auto tied = tied_.find(entry->tie); tied != tied_.end()) {
        put(*entry, computed(*entry, tied->second.second, {&tied->second.first, 1}));
      } else if (leftovers.is_obsolete(*entry, schemes_.of(*entry))) {
        obsolete.insert(entry->name);
      } else if (contains(entry->name, "_packed_params.")) {
        Entry bias = *entry;
        bias.name = float_name(entry->name);
        put(*entry, std::move(bias));
      } else if (entry->role == Role::weight) {
        within_tensor(entry->name, [&] {
          if (scaled_.contains(entry->name)) throw scale_of_unknown_name();
          leftovers.require_plain(*entry, schemes_.of(*entry));
        });
      }
    }
    return obsolete;
  }

  Editor& editor_;
  /// A copy of the editor's, in the same order.
  std::vector<Entry> entries_;
  DType dtype_;
  Overflow overflow_;
  Schemes schemes_;
  std::unordered_set<std::string_view> scaled_;
  /// The scales, zero points and so on, by the name of their weight.
  std::unordered_map<std::string_view, std::vector<const Entry*>> tables_;
  /// For each tie: its first quantized weight, and that weight's values.
  std::unordered_map<std::uint32_t, std::pair<const Entry*, Tensor>> tied_;
  std::vector<Editor::Replacement> replacements_;
};

}  // namespace
}  // namespace quantized_weights

void edits::dequantize(const EditCall& call) {
  const DType dtype = parse_dtype(call.arguments[0]);
  if (!is_floating(dtype) || is_float8(dtype)) {
    throw invalid_argument("the weights need a floating dtype of 16 bits or more, and {} is none",
                           name_of(dtype));
  }
  quantized_weights::Dequantizer(call, dtype).apply();
}

}  // namespace tensorgraft
