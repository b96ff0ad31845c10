#include "graft/plan.h"

#include <algorithm>

#include "checkpoint/lookup.h"
#include "graft/attachments.h"
#include "graft/exported.h"
#include "graft/fill.h"
#include "graft/ftrl.h"
#include "graft/globs.h"
#include "graft/indices/indices.h"
#include "graft/key_value.h"
#include "graft/pairing.h"

namespace tensorgraft {

Plan::Plan(Checkpoint unedited_source, const Checkpoint& edited, Checkpoint into,
           const GraftOptions& options)
    : unedited(std::move(unedited_source)),
      unoriented(with_tables_spread(edited, into, options)),
      source(with_matrices_oriented(unoriented, into)),
      target(std::move(into)) {
  decisions.reserve(target.all_entries().size());
  for (const Entry& entry : target.all_entries()) {
    decisions.push_back({&entry});
    if (!entry.implied && !is_bookkeeping(entry)) listed.push_back(&decisions.back());
  }
  Pairing pairing(*this, options);
  pairing.pair_weights();

  move_listed_features(*this, options);
  move_tokens(*this, options);
  move_graph_ids(*this);
  move_classes(*this);
  move_features(*this);
  move_fused_parts(*this);
  move_partitioned_ids(*this, options);
  doubt_leading_indices(*this);
  doubt_unspread_tables(*this);
  doubt_exported_weights(*this, options.job);
  for (Decision* weight : weights) weight->settle();
  choose_fills(*this);

  pairing.pair_followers();
  pairing.pair_slots();
  derive_ftrl_slots(*this, options);
  pairing.pair_counters();
  pairing.list_unused();
  attach_files(*this);
}

Plan::~Plan() = default;

std::size_t Plan::count(GraftStatus status) const {
  return std::ranges::count(listed, status, &Decision::status);
}

bool Plan::has_other_shapes() const {
  return std::ranges::any_of(weights, [](const Decision* weight) {
    return weight->from().shape() != weight->target->tensor.shape();
  });
}

const Layers& Plan::source_layers() const {
  if (!source_layers_) source_layers_ = std::make_unique<Layers>(source);
  return *source_layers_;
}

const Layers& Plan::target_layers() const {
  if (!target_layers_) target_layers_ = std::make_unique<Layers>(target, weights);
  return *target_layers_;
}

const PairedAxes& Plan::axes() const {
  if (!axes_) axes_ = std::make_unique<PairedAxes>(weights, target_layers());
  return *axes_;
}

Choice::Option exclusion(const Plan& plan, const Decisions& decisions, std::string when) {
  return {flags_for("--exclude", decisions, plan),
          std::move(when) + ", so the target's values stay"};
}

}  // namespace tensorgraft
