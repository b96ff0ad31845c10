#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "checkpoint/naming.h"
#include "checkpoint/settings.h"
#include "graft/checks/checks.h"
#include "match/model/numbered.h"
#include "tensor/stream.h"

namespace tensorgraft {
namespace {

namespace is = matching::is;

/// `h.3` for `h.3.attn.q_norm.weight`. Empty unless the name lies below a numbered node.
std::string_view numbered_block_of(std::string_view name) {
  for (std::size_t end = 0;
       (end = name.find_first_of(matching::separators, end + 1)) != std::string_view::npos;) {
    if (is_digit(name[end - 1])) return name.substr(0, end);
  }
  return {};
}

/// The source's layers and blocks that give the target some of their values.
class RestoredParts {
 public:
  explicit RestoredParts(const Plan& plan) : layers_(plan.source_layers()) {
    for (const Decision* weight : plan.weights) {
      if (!weight->takes_source()) continue;
      const Entry& source = *weight->source;
      const matching::Layer* layer = layers_.layer_of(source);
      if (layer == nullptr || layers_.is_buffer(source)) continue;
      own_layers_.insert(layer);
      if ((!layer->is_bare || layers_.is(source, is::recurrent)) && facts_of(source).label.empty())
        nodes_.insert(node_of(source.name));
      if (facts_of(source).label.empty()) blocks_.insert(numbered_block_of(source.name));
      taken_.insert(source.name);
    }
    blocks_.erase("");
    for (const Entry* entry : plan.unplaced)
      ++repeats_[matching::hash_without_numbers(entry->name)];
  }

  /// Whether an unplaced weight is part of a restored layer or block. A whole head or a whole table
  /// is not.
  bool would_lose(const Entry& entry) const {
    if (layers_.is_buffer(entry) || entry.tensor.elements() == 0) return false;
    // check_companions() reports these.
    if (relation_of(entry) != Relation::none && taken_.contains(entry.variable)) return false;
    if (own_layers_.contains(layers_.layer_of(entry))) return true;
    const std::string_view node = node_of(entry.name);
    if (!node.empty() && nodes_.contains(node) && !layers_.is_table(entry)) return true;
    if (layers_.is(entry, is::adapter)) return !taken_.empty() && !layers_.is(entry, is::head);
    if (!blocks_.contains(numbered_block_of(entry.name)) ||
        layers_.is(entry, is::head | is::pooler) || layers_.is_table(entry))
      return false;
    return repeats_.at(matching::hash_without_numbers(entry.name)) > 1 ||
           layers_.is(entry, is::norm | is::layer_scale | is::attention | is::feed_forward);
  }

 private:
  const Layers& layers_;
  std::unordered_set<const matching::Layer*> own_layers_;
  std::unordered_set<std::string_view> nodes_;
  std::unordered_set<std::string_view> blocks_;
  std::unordered_set<std::string_view> taken_;
  std::unordered_map<std::uint64_t, std::size_t> repeats_;
};

/// Whether it is an output layer of its own, where the target will use its table of tokens instead.
bool is_untied_head(const Plan& plan, const Entry& entry, const JobOptions& job) {
  const SettingsPtr& settings = plan.target.traits().settings;
  if (!plan.source_layers().is(entry, is::head | is::output) || entry.tensor.shape().size() != 2)
    return false;
  return std::ranges::any_of(plan.weights, [&](const Decision* table) {
    const bool is_tied =
        table->target->tie != 0 || (settings && settings->tied_embeddings == true &&
                                    axis_of(*table->target, 0).kind == Axis::Kind::tokens);
    const Tensor& rows = table->source->tensor;
    return is_tied && table->takes_source() && rows.shape() == entry.tensor.shape() &&
           plan.target_layers().is_table(*table->target) &&
           !(rows.has_values() && entry.tensor.has_values() &&
             same_values(rows, entry.tensor, job));
  });
}

/// Whether it is an output layer that was saved as a copy of a table which the target takes.
bool repeats_a_table(const Plan& plan, const Entry& entry, const JobOptions& job) {
  return plan.source_layers().is(entry, is::head) && entry.tensor.has_values() &&
         std::ranges::any_of(plan.weights, [&](const Decision* table) {
           const Tensor& rows = table->source->tensor;
           return table->takes_source() && plan.target_layers().is_table(*table->target) &&
                  rows.shape() == entry.tensor.shape() && same_values(rows, entry.tensor, job);
         });
}

/// Whether the target's model may have the weight, though its file does not. A matrix that starts
/// from random values is always stored.
bool may_be_omitted(const Plan& plan, const Entry& entry) {
  const ExtrasPtr& extras = plan.target.traits().extras;
  const matching::Layer* layer =
      extras && extras->is_exported_graph() ? plan.source_layers().layer_of(entry) : nullptr;
  return layer != nullptr && is_floating(entry.tensor.dtype()) &&
         !plan.source_layers().is(entry, is::buffer) &&
         (layer->is_bare || matching::long_axes(layer->main().shape()) < 2);
}

}  // namespace

void check_unused(const Plan& plan, const JobOptions& job, Auditor& auditor) {
  if (plan.unplaced.empty()) return;
  const RestoredParts restored(plan);
  std::vector<std::string> parts;
  std::vector<std::string> heads;
  std::vector<std::string> omitted;
  for (const Entry* entry : plan.unplaced) {
    const bool is_lost = restored.would_lose(*entry);
    if (!is_lost && may_be_omitted(plan, *entry)) {
      omitted.push_back(entry->name);
    } else if (is_lost && !repeats_a_table(plan, *entry, job)) {
      parts.push_back(entry->name);
    } else if (is_untied_head(plan, *entry, job)) {
      heads.push_back(entry->name);
    }
  }
  const auto add = [&](std::vector<std::string> names, const char* message) {
    if (names.empty()) return;
    auditor.add(
        {"unused", std::move(names), message},
        {.question = "should the model go without them?",
         .options = {{{accept_flag("unused")},
                      "the new model is meant to lack them; --drop names them one by one"}}});
  };
  add(std::move(parts),
      "these trained tensors have no place in the target, though the rest of their layers or "
      "blocks is restored");
  add(std::move(omitted),
      "these trained tensors have no place in the target. Its exporter may have left them out for "
      "being zeros or ones, or equal to others. If so, export it with random values in all its "
      "parameters");
  add(std::move(heads),
      "the source has an output layer of its own, but the target uses its table of tokens for "
      "that");
}

}  // namespace tensorgraft
