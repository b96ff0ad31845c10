#include "graft/exported.h"

#include <algorithm>
#include <unordered_map>

#include "base/format.h"
#include "base/patterns/pattern.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "graft/globs.h"
#include "tensor/stream.h"

namespace tensorgraft {
namespace {

bool has_batch_norm(const Checkpoint& checkpoint, const Layers& layers) {
  return std::ranges::any_of(checkpoint.entries(), [&](const Entry& entry) {
    const matching::Layer* layer = layers.layer_of(entry);
    return layer != nullptr && layer->has(matching::Leaf::variance);
  });
}

/// If the other side has no batch norm at all, its norms were folded too, and there is no doubt.
void doubt_folded_norms(Plan& plan) {
  std::array<Decisions, 2> folded;
  for (const Decision* weight : plan.weights) {
    const bool in_source = facts_of(*weight->source).has_folded_norm;
    if (in_source != facts_of(*weight->target).has_folded_norm)
      folded.at(in_source ? 0 : 1).push_back(weight);
  }
  const auto add = [&](const Decisions& weights, std::string_view exported,
                       std::string_view other) {
    plan.doubts.push_back(
        {"folded",
         weights,
         formatted(
             "the {}'s exporter has folded a batch norm into these, but the {} keeps its batch "
             "norms apart. Export the {} again with optimize=False, or with "
             "do_constant_folding=False for torch's older exporter",
             exported, other, exported),
         {},
         formatted("no batch norm of the {} changes what these layers give", other)});
  };
  if (!folded[0].empty() && has_batch_norm(plan.target, plan.target_layers()))
    add(folded[0], "source", "target");
  if (!folded[1].empty() && has_batch_norm(plan.source, plan.source_layers()))
    add(folded[1], "target", "source");
}

void doubt_constants(Plan& plan, const JobOptions& job) {
  Decisions changed;
  for (const Decision* weight : plan.weights) {
    const Tensor& from = weight->source->tensor;
    const Tensor& to = weight->target->tensor;
    if (facts_of(*weight->target).may_be_literal &&
        !(from.has_values() && to.has_values() && same_values(from, to, job)))
      changed.push_back(weight);
  }
  if (changed.empty()) return;
  plan.doubts.push_back(
      {"setting",
       changed,
       "these constants were no variables, and the two graphs have other values for them",
       {{flags_for("--exclude", changed, plan), "they are numbers of the new model's code"}},
       "they came from the old model's data, as the mean of a Normalization does"});
}

/// A square matrix fits whether or not it needs a transpose. If the user has edited its values,
/// that is taken to settle the question.
void doubt_square_matrices(Plan& plan) {
  Decisions transposed;
  std::optional<Layers> unedited;
  for (const Decision* weight : plan.weights) {
    const Entry& source = *weight->source;
    const Shape& shape = source.tensor.shape();
    const std::optional<std::size_t> from = stated_input_axis(source);
    const std::optional<std::size_t> to = stated_input_axis(*weight->target);
    if ((!from && !to) || from == to || source.lineage || shape.size() != 2 ||
        shape[0] != shape[1] || shape[0] == 1)
      continue;
    if (!from && !unedited) unedited.emplace(plan.unedited);
    const Entry* original = plan.unedited.find(source.origin);
    const bool is_transposed =
        from ? to || plan.target_layers().use_of(*weight->target, *from) != AxisUse::input
             : original != nullptr && unedited->use_of(*original, *to) != AxisUse::input;
    if (is_transposed) transposed.push_back(weight);
  }
  if (transposed.empty()) return;
  Flags flags;
  for (const Decision* weight : transposed)
    flags.push_back("--transpose " + shell_word(escape_pattern(weight->source->name)));
  plan.doubts.push_back(
      {"layout",
       transposed,
       "one side stores these square matrices with their inputs first, and the other seems not to",
       {{std::move(flags), "the other side is a Linear layer of torch, with its outputs first"}},
       "both sides multiply their input by the matrix as it is stored"});
}

}  // namespace

Checkpoint with_matrices_oriented(const Checkpoint& source, const Checkpoint& target) {
  const auto is_stated = [](const Entry& entry) { return stated_input_axis(entry).has_value(); };
  if (std::ranges::none_of(source.entries(), is_stated) &&
      std::ranges::none_of(target.entries(), is_stated))
    return source;
  std::unordered_map<std::string_view, const Entry*> by_place;
  for (const Entry& entry : target.all_entries()) by_place.emplace(place_of(entry), &entry);
  std::vector<Entry> entries(source.all_entries().begin(), source.all_entries().end());
  for (Entry& entry : entries) {
    const auto found = by_place.find(place_of(entry));
    if (found == by_place.end() || entry.tensor.shape().size() != 2) continue;
    const Entry& other = *found->second;
    // An edit may already have transposed a matrix whose facts do not state its input axis.
    if (has_inputs_first(entry) == has_inputs_first(other) ||
        (entry.lineage && !stated_input_axis(entry)) ||
        (facts_of(entry).place.empty() && facts_of(other).place.empty()))
      continue;
    entry = permute(std::move(entry), {1, 0});
    set_axis(entry, has_inputs_first(other) ? 0 : 1, {Axis::Kind::inputs});
    entry.tie = 0;
    entry.implied = false;
  }
  return Checkpoint(std::move(entries), source.traits());
}

void doubt_exported_weights(Plan& plan, const JobOptions& job) {
  doubt_constants(plan, job);
  doubt_folded_norms(plan);
  doubt_square_matrices(plan);
}

}  // namespace tensorgraft
