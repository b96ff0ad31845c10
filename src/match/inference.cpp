#include "match/inference.h"

#include <algorithm>
#include <set>
#include <utility>

#include "edit/adapters/adapter.h"
#include "edit/adapters/fold.h"
#include "match/layout/layout.h"
#include "match/model/dtypes.h"
#include "match/pairing/pairing.h"
#include "match/values/content.h"
#include "match/values/profile.h"
#include "tensorgraft/error.h"

namespace tensorgraft::matching {
namespace {

/// Adds a candidate for each free target whose very name and shape a free source has. graft alone
/// would take those, so the user must hear why the match does not.
void add_same_name_candidates(const Model& source, const Model& target, Links& links) {
  if (std::ranges::none_of(links, &Link::is_sure)) return;
  std::set<std::pair<const Weight*, const Weight*>> offered;
  for (const Link& link : links) {
    if (!link.is_sure()) offered.emplace(link.sources[0], link.targets[0]);
  }
  for (Layer* layer : target.layers()) {
    for (Weight& to : layer->weights) {
      const Entry* entry = to.is_free() ? source.checkpoint().find(to.entry->name) : nullptr;
      Weight* from = entry != nullptr ? source.weight_of(*entry) : nullptr;
      if (from != nullptr && from->is_free() && from->shape() == to.shape() &&
          are_interchangeable(from->dtype(), to.dtype()) && !offered.contains({from, &to}))
        add(links, from, &to, {.doubt = "the name is the same, but the layers around it differ"});
    }
  }
}

}  // namespace

bool needs_fold(const Checkpoint& source, const Checkpoint& target) {
  return has_factored_weights(source.entries()) && !has_factored_weights(target.entries()) &&
         !is_adapter_alone(source);
}

std::vector<Edit> preparation_of(const Checkpoint& source, const Checkpoint& target,
                                 const MatchOptions& options) try {
  std::vector<Edit> edits = options.edits;
  if (!options.fold || !needs_fold(source, target)) return edits;
  edits.push_back({"fold"});
  apply_edits(source, edits);
  return edits;
} catch (const Error&) {
  // The fold fails if no file states an adapter's strength. A note then says that it is left out.
  return options.edits;
}

Links infer_links(const Model& source, const Model& target, const MatchOptions& options,
                  std::vector<std::string>& notes) {
  const Originals originals(source, target, notes);
  Pairs pairs = pair_models(originals.scopes);
  const std::string objection = check_relatedness(originals.scopes, pairs);
  Links links = links_for(source.checkpoint(), target.checkpoint(), pairs);
  link_recurrent(source, target, links);
  if (options.use_values) {
    link_by_content(source, target, links, options.job);
    measure_groups(links);
  }
  if (links.empty() && !objection.empty()) notes.push_back(objection);
  apply_conventions(source, target, links);
  link_repeats(source, target, originals, links);
  add_same_name_candidates(source, target, links);
  return links;
}

}  // namespace tensorgraft::matching
