#include "formats/onnx/exporters.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "tensor/impl.h"

namespace tensorgraft::onnx {
namespace {

/// torch's newer exporter merges only tensors up to this size, so a larger one with two uses is
/// tied.
constexpr std::int64_t largest_merged = 1024;

/// The items of a Python list of names, such as `['', 'blocks.0', 'linear']`.
std::vector<std::string_view> items_of(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return {};
  const std::vector<std::string_view> parts = split(found->second, '\'');
  std::vector<std::string_view> items;
  for (std::size_t i = 1; i < parts.size(); i += 2) items.push_back(parts[i]);
  return items;
}

/// Whether an exporter made the name up: `onnx::MatMul_34`, `val_2` or `1617`.
bool is_generated(std::string_view name) {
  const auto [stem, number] = split_trailing_number(name);
  return !number.empty() &&
         (stem.empty() || stem == "val_" || stem == "lifted_tensor_" || stem.starts_with("onnx::"));
}

/// transformers keeps such buffers, which hold nothing that was learned.
bool counts_positions(std::string_view name) {
  return name.ends_with("position_ids") || name.ends_with("token_type_ids") ||
         name.ends_with("inv_freq");
}

/// Whether the newer exporter gave the name to a result of torch's operation of that name. One that
/// is not listed passes for a weight, about which a graft then asks.
bool names_result(std::string_view name) {
  static const std::vector<std::string_view> operations = split(
      "_to_copy _unsafe_view add alias arange bitwise_and bitwise_not bitwise_or cat clone cos "
      "cumsum div eq expand full full_like ge gt index le linear logical_and logical_not lt "
      "masked_fill matmul mul ne neg new_ones new_zeros ones ones_like permute pow reciprocal "
      "repeat reshape scalar_tensor select sin slice sqrt squeeze stack sub sym_size_int "
      "transpose tril triu type_as unsqueeze view where zeros zeros_like",
      ' ');
  return is_generated(name) || is_among(without_serial(name), operations);
}

/// The path of the module that a node belongs to, and the operation of torch that it stands for.
struct Scope {
  explicit Scope(const Node& node) {
    if (const auto scopes = items_of(node.metadata, "name_scopes"); scopes.size() > 1) {
      module = scopes[scopes.size() - 2];
      operation = scopes.back();
      return;
    }
    if (!node.name.starts_with('/') || last_segment(node.name, '/') != node.op) return;
    // `/blocks/blocks.0/up/MatMul` is of `blocks.0.up`.
    const std::vector<std::string_view> segments = split(node.name, '/');
    for (std::size_t i = 1; i + 1 < segments.size(); ++i) {
      if (!below(segments[i + 1], segments[i], '.')) module = child_of(module, segments[i], '.');
    }
  }

  std::string module;
  std::string_view operation;
};

/// What torch calls the input of a standard layer. Empty for any other.
std::string_view leaf_for(const Node& node, std::size_t input) {
  constexpr auto leaves =
      std::to_array<std::string_view>({"", "weight", "bias", "running_mean", "running_var"});
  if (node.op == "Add" && Scope(node).operation.starts_with("linear")) return "bias";
  const bool is_layer =
      node.op.starts_with("Conv") || node.op == "Gemm" || node.op.ends_with("Normalization");
  return is_layer && input < leaves.size() ? leaves.at(input) : "";
}

class ExportDescriber {
 public:
  ExportDescriber(const Model& model, std::vector<Entry>& entries)
      : model_(model), entries_(entries) {
    for (std::size_t i = 0; i < entries.size(); ++i) indices_.emplace(entries[i].name, i);
  }

  void mark_literal(const Value& value, Entry& entry) const {
    const DType dtype = entry.tensor.dtype();
    const Metadata& metadata = metadata_of(value.name);
    const std::vector<std::string_view> sources = items_of(metadata, "folded_from");
    const bool is_index = dtype == DType::int64 || dtype == DType::boolean;
    bool is_literal = is_index;
    if (metadata.contains("kind")) {
      is_literal = contains(metadata.at("kind"), "CONSTANT") || counts_positions(value.name);
    } else if (model_.producer == "pytorch" && !model_.metadata.empty()) {
      // The newer exporter says which values come from weights.
      const auto is_own = [&](std::string_view name) {
        return names_result(name) || counts_positions(name);
      };
      is_literal = std::ranges::all_of(sources, is_own) && (is_index || !contains(value.name, "."));
    } else if (model_.producer == "pytorch") {
      const bool is_small =
          is_index || (value.name.starts_with("val_") && entry.tensor.shape().empty());
      is_literal = value.is_constant_node ||
                   (is_small && (is_generated(value.name) || counts_positions(value.name)));
    } else if (entry.tensor.shape().empty()) {
      constexpr auto arguments = std::to_array<std::string_view>({"x:0", "y:0", "Const:0"});
      is_literal |= is_among(last_segment(value.name, '/'), arguments) ||
                    lowercase(value.name).starts_with("const");
    }
    if (is_literal) change_facts(entry, [](Facts& facts) { facts.is_literal = true; });
  }

  void find_merged_weights() {
    for (const Node& node : model_.nodes) {
      if (node.op == "Identity" && node.inputs.size() == 1 && model_.metadata.empty()) {
        if (weight(node.inputs[0].name) != nullptr && !node.output.starts_with('/') &&
            !indices_.contains(node.output))
          add_merged(node.output, node.inputs[0].name).identity = &node;
        continue;
      }
      for (std::size_t i = 0; i < node.inputs.size(); ++i) find_merged_use(node, i);
    }
  }

  void label_weights() {
    for (const Node& node : model_.nodes) {
      if (node.op == "Add" && node.inputs.size() == 2) {
        for (const std::size_t i : {0, 1})
          addends_.emplace(node.inputs[i].name, node.inputs[1 - i].name);
      }
    }
    for (const Node& node : model_.nodes) {
      if (node.inputs.size() < 2) continue;
      if (node.op == "MatMul") label_product(node);
      if (node.op == "Conv" || node.op == "ConvTranspose" || node.op == "Gemm") label_layer(node);
    }
  }

  void mark_derived() {
    for (Entry& entry : entries_) {
      const bool is_made =
          is_generated(entry.name) || metadata_of(entry.name).contains("folded_from");
      if (is_made && weight(entry.name) != nullptr && facts_of(entry).label.empty())
        change_facts(entry, [](Facts& facts) { facts.is_derived = true; });
    }
  }

  /// Drops the merged weights that turn out to be a second use of one weight, and ties the others.
  std::vector<MergedWeight> finish() {
    const auto unnumbered = [&](const std::string& name) {
      std::string text;
      for (const std::string_view segment : split(facts_of(*weight(name)).label, '.'))
        text.append(without_serial(segment)).append(".");
      return text;
    };
    const std::vector<Entry> implied(entries_.end() - std::ssize(merged_), entries_.end());
    std::vector<MergedWeight> kept;
    std::vector<Entry> added;
    for (std::size_t i = 0; i < merged_.size(); ++i) {
      const MergedWeight& one = merged_[i];
      if (!facts_of(implied[i]).label.empty() && unnumbered(one.name) == unnumbered(one.stored))
        continue;
      const std::size_t stored = indices_.at(one.stored);
      added.push_back(implied[i]);
      added.back().tie = entries_[stored].tie = static_cast<std::uint32_t>(stored + 1);
      kept.push_back(one);
    }
    entries_.erase(entries_.end() - std::ssize(merged_), entries_.end());
    std::ranges::move(added, std::back_inserter(entries_));
    return kept;
  }

 private:
  const Metadata& metadata_of(std::string_view name) const {
    static const Metadata none;
    const auto found = model_.metadata.find(name);
    return found != model_.metadata.end() ? found->second : none;
  }

  /// Null for a literal, and for a name that is no tensor of the file.
  Entry* weight(const std::string& name) const {
    const auto found = indices_.find(name);
    return found != indices_.end() && !facts_of(entries_[found->second]).is_literal
               ? &entries_[found->second]
               : nullptr;
  }

  MergedWeight& add_merged(const std::string& name, std::string stored) {
    if (const Entry* first = weight(stored); first->implied) stored = merged_of(*first).stored;
    indices_.emplace(name, entries_.size());
    entries_.push_back(
        {.name = name, .tensor = weight(stored)->tensor, .implied = true, .origin = name});
    return merged_.emplace_back(MergedWeight{name, std::move(stored)});
  }

  MergedWeight& merged_of(const Entry& implied) {
    return *(merged_.end() - (entries_.data() + entries_.size() - &implied));
  }

  /// The newer exporter lets a module use the equal weight of an unrelated one.
  void find_merged_use(const Node& node, std::size_t index) {
    const Node::Input& input = node.inputs[index];
    const Entry* used = metadata_of(input.name).contains("kind") ? weight(input.name) : nullptr;
    if (used == nullptr || used->tensor.elements() > largest_merged || has_folded_norm(node))
      return;
    const std::string module = Scope(node).module;
    const std::string_view owner = parent_of(input.name, '.');
    const std::string_view leaf = leaf_for(node, index);
    const bool are_related = module.empty() || owner.empty() || module == owner ||
                             below(module, owner, '.') || below(owner, module, '.');
    // Within one batch norm, the scale equals the variance at first, and the shift equals the mean.
    if (are_related && (node.op != "BatchNormalization" || module != owner)) return;
    const std::string name =
        child_of(module, leaf.empty() ? last_segment(input.name, '.') : leaf, '.');
    const Entry* known = weight(name);
    if (indices_.contains(name) &&
        (known == nullptr || !known->implied || merged_of(*known).stored != input.name))
      return;
    (known != nullptr ? merged_of(*known) : add_merged(name, input.name))
        .uses.emplace_back(&node, &input);
  }

  static bool has_folded_norm(const Node& node) {
    const auto rules = node.metadata.find("rule_name");
    return node.op != "BatchNormalization" &&
           (contains(Scope(node).operation, "batch_norm") ||
            (rules != node.metadata.end() && contains(rules->second, "FuseBatchNorm")));
  }

  /// Two weights with one label could be taken for each other, so the second has none.
  bool label(Entry& entry, const std::string& name) {
    if (!facts_of(entry).label.empty() || indices_.contains(name) ||
        (!labels_.insert(name).second && !entry.implied))
      return false;
    change_facts(entry, [&](Facts& facts) { facts.label = facts.place = name; });
    return true;
  }

  /// A Linear on more than two axes is a MatMul with its weight transposed, and then an Add.
  void label_product(const Node& node) {
    Entry* matrix = weight(node.inputs[1].name);
    if (matrix == nullptr || matrix->tensor.shape().size() != 2) return;
    const Scope scope(node);
    const std::vector<std::string_view> sources =
        items_of(metadata_of(matrix->name), "folded_from");
    const std::string_view maker = without_serial(matrix->name);
    const bool is_transposed =
        sources.empty() ? is_generated(matrix->name)
                        : sources.size() == 1 && (scope.operation.starts_with("linear") ||
                                                  maker == "permute" || maker == "t");
    if (!is_transposed) return;
    set_axis(*matrix, 0, {Axis::Kind::inputs});
    if (!sources.empty() && label(*matrix, std::string(sources[0]))) return;
    // The bias has kept its name, which is surer than that of the node.
    const auto bias = addends_.find(node.output);
    if (bias != addends_.end() && bias->second.ends_with("bias") &&
        weight(bias->second) != nullptr && scope.operation.empty() &&
        label(*matrix, bias->second.substr(0, bias->second.size() - 4) + "weight"))
      return;
    if (!scope.module.empty()) label(*matrix, scope.module + ".weight");
  }

  /// The older exporter renames both the weight and the bias that it folds a batch norm into.
  /// Weight norm leaves the bias its name.
  void label_layer(const Node& node) {
    Entry* filter = weight(node.inputs[1].name);
    Entry* bias = node.inputs.size() > 2 ? weight(node.inputs[2].name) : nullptr;
    if (filter == nullptr || model_.producer != "pytorch") return;
    const bool is_renamed = is_generated(filter->name) && node.op != "Gemm";
    const bool is_folded =
        has_folded_norm(node) || (is_renamed && bias != nullptr && is_generated(bias->name));
    const std::string module =
        is_renamed ? Scope(node).module : std::string(parent_of(filter->name, '.'));
    if (is_renamed && !module.empty() && !has_folded_norm(node)) label(*filter, module + ".weight");
    if (!is_folded) return;
    if (bias != nullptr && !module.empty()) label(*bias, module + ".bias");
    for (Entry* entry : {filter, bias}) {
      if (entry != nullptr)
        change_facts(*entry, [](Facts& facts) { facts.has_folded_norm = true; });
    }
  }

  const Model& model_;
  /// The implied ones come last, in the order of `merged_`.
  std::vector<Entry>& entries_;
  std::vector<MergedWeight> merged_;
  std::unordered_map<std::string, std::size_t> indices_;
  /// For each input of an Add, the other one.
  std::unordered_map<std::string, std::string> addends_;
  std::set<std::string> labels_;
};

}  // namespace

std::vector<MergedWeight> describe_export(const Model& model, std::span<const Value* const> values,
                                          std::vector<Entry>& entries) {
  ExportDescriber describer(model, entries);
  for (std::size_t i = 0; i < values.size(); ++i) describer.mark_literal(*values[i], entries[i]);
  if (model.producer == "pytorch") describer.find_merged_weights();
  describer.label_weights();
  if (model.producer == "pytorch") describer.mark_derived();
  return describer.finish();
}

}  // namespace tensorgraft::onnx
