#include "port/trace/sites.h"

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "edit/adapters/adapter.h"

namespace tensorgraft::porting {
namespace {

using matching::Orientation;
using Kind = Operation::Kind;
namespace is = matching::is;

constexpr std::size_t no_origin = std::numeric_limits<std::size_t>::max();

/// Whether a vector may be the bias or a statistic of the site's weight.
bool goes_with(const Site& site, const Weight& vector) {
  const std::int64_t size = vector.entry->tensor.elements();
  const Shape& shape = site.main().shape();
  if (site.kind == Kind::lookup || size == 0) return false;
  if (!site.mixes()) return size == site.elements();
  return std::ranges::any_of(shape,
                             [&](std::int64_t side) {
                               return side == size ||
                                      (shape.size() > 2 && side * size == site.elements());
                             }) ||
         (shape.size() == 4 && shape[2] * shape[3] == size);
}

/// By its name or, for one that says nothing, by what is done with it.
Leaf likely_leaf(const Operation& operation, const Weight& weight, bool is_buffer) {
  const bool is_shift = operation.kind == Kind::shift;
  if (matching::long_axes(weight.shape()) > 1 && weight.leaf != Leaf::bias) return Leaf::weight;
  if (!is_shift && operation.kind != Kind::other) return weight.leaf;
  if (!weight.layer->is_bare && (is_buffer || operation.operands.size() > 1)) return weight.leaf;
  if (is_buffer && operation.operands.size() == 1 && is_shift) return Leaf::mean;
  return is_shift ? Leaf::bias : Leaf::weight;
}

/// The module that owns the weight, if that lies within the one that is running.
std::string owner_of(const Operation& operation, const Weight& weight) {
  const std::string& name = weight.entry->name;
  const std::size_t end = name.rfind('.');
  const bool is_within = end != std::string::npos && end > operation.module.size() &&
                         (operation.module.empty() || name.starts_with(operation.module + "."));
  return is_within ? name.substr(0, end) : operation.module;
}

/// Says what the operation shows in the words that matching::fit() reads.
void describe_layer(Site& site, const Operation& operation, const Activation& input) {
  matching::Layer& layer = site.layer;
  const matching::Layer& named = *site.main().layer;
  const Shape& shape = site.main().shape();
  layer.is_bare = !site.mixes();
  layer.concepts = named.concepts & is::expert;
  layer.own_concepts = named.own_concepts & is::depthwise;
  site.is_orientation_known = !site.mixes() || operation.orientation != Orientation::unknown;
  layer.orientation = !site.mixes()               ? Orientation::outputs_first
                      : site.is_orientation_known ? operation.orientation
                                                  : named.orientation;
  if (layer.orientation == Orientation::unknown) layer.orientation = Orientation::outputs_first;
  if (site.kind != Kind::dense || shape.size() < 3 || layer.concepts != 0) return;
  // Heads have an axis of their own: among the outputs of queries, or the inputs of what follows.
  const bool reads_heads = input.shape.size() > 3 || std::ranges::count(shape, input.width()) == 0;
  layer.concepts = is::attention;
  if (!reads_heads) layer.own_concepts = is::query;
}

}  // namespace

Features Site::features_in(const Activation& activation) const {
  const bool are_first =
      kind == Kind::convolution && layer.orientation == Orientation::outputs_first;
  const std::size_t rank = activation.shape.size();
  return {&activation, are_first && rank > 2 ? 1 : std::max<std::size_t>(rank, 1) - 1};
}

std::int64_t Site::width_of(const Activation& activation) const {
  const Shape& shape = activation.shape;
  const bool is_pixel = shape.size() > 2 && features_in(activation).axis == 1 &&
                        element_count({shape.begin() + 2, shape.end()}) == 1;
  return is_pixel ? shape[1] : activation.width();
}

Sites::Sites(const matching::Model& model, const Trace& trace, bool merge_ties)
    : model_(model), merge_ties_(merge_ties) {
  for (const Entry& entry : model.checkpoint().all_entries()) {
    entries_[entry.name] = &entry;
    for (const Region& region : regions_of(entry)) {
      if (!AdapterKey::parse(region.source.view()))
        entries_.try_emplace(region.source.view(), &entry);
    }
  }
  for (const Operation& operation : trace.operations) {
    add(operation, trace.at(operation.input), trace.nodes[operation.input].origin);
    last_origin_ = trace.nodes[operation.output].origin;
    // The sizes of heads may show only after the last of queries, keys and values.
    const auto last = std::ranges::find_if(sites_.rbegin(), sites_.rend(), &Site::mixes);
    for (auto site = last; site != sites_.rend() && site - last < 8; ++site) {
      for (const std::int64_t size : operation.head_sizes) {
        if (site->origin == last->origin &&
            matching::long_axes(site->main().shape()) < (site->kind == Kind::dense ? 5 : 3) &&
            std::ranges::count(site->head_sizes, size) == 0)
          site->head_sizes.push_back(size);
      }
    }
  }
  std::unordered_map<std::size_t, Site*> vectors;
  for (Site& site : sites_) {
    if (site.is_vector()) vectors[trace.nodes[site.output].origin] = &site;
    if (const auto before = vectors.find(site.origin); before != vectors.end() && site.mixes()) {
      before->second->elements_of_readers += site.elements();
      before->second->feeds_heads |= !site.head_sizes.empty();
    }
  }
}

Weight* Sites::weight_named(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return nullptr;
  const Entry* entry = found->second;
  for (const Entry* tied : model_.checkpoint().tied_to(*entry)) {
    if (merge_ties_) entry = std::min(entry, tied);
  }
  return model_.weight_of(*entry);
}

const Site* Sites::first_use(const Weight* weight) const {
  const auto found = first_uses_.find(weight);
  return found != first_uses_.end() ? found->second : nullptr;
}

std::vector<const Site*> Sites::within(const Call& call) const {
  std::vector<const Site*> found;
  for (const Site& site : sites_) {
    if (call.holds(site.last_operation)) found.push_back(&site);
  }
  return found;
}

void Sites::add_unseen(const Operation& operation, const Activation& input) {
  add(operation, input, no_origin);
}

void Sites::place(Site& site, Leaf leaf, Weight* weight) {
  site.weights[static_cast<std::size_t>(leaf)] = weight;
  site.layer.at(leaf) = {weight->entry, &site.layer, leaf};
  first_uses_.try_emplace(weight, &site);
}

/// Code may add a bias in an operation of its own, or use each tensor of a norm in one.
bool Sites::extend_last(const Operation& operation, Weight* weight, Leaf leaf, std::size_t origin) {
  if (sites_.empty() || (operation.kind != Kind::shift && operation.kind != Kind::other))
    return false;
  Site& last = sites_.back();
  if (std::ranges::count(last.weights, weight) > 0) return last.last_operation + 2 >= operations_;
  const bool is_next = last.last_operation + 1 == operations_ ||
                       (origin == last_origin_ && last.last_operation + 2 == operations_);
  const bool is_named_alike = last.main().layer == weight->layer;
  const bool has_statistics =
      starts_with_mean_ || last.at(Leaf::mean) != nullptr || last.at(Leaf::variance) != nullptr;
  if (!goes_with(last, *weight) ||
      !(is_named_alike || (is_next && (leaf == Leaf::bias || (has_statistics && !last.mixes())))))
    return false;
  if (leaf == Leaf::weight && std::exchange(starts_with_mean_, false)) {
    place(last, Leaf::mean, &last.main());
    last.is_buffer = false;
    if (weight->layer->has(Leaf::count)) place(last, Leaf::count, &weight->layer->at(Leaf::count));
  } else if (last.at(leaf) != nullptr) {
    return false;
  }
  place(last, leaf, weight);
  last.output = operation.output;
  last.last_operation = operations_ - 1;
  return true;
}

/// `is_first` says that the operation has made no site so far.
void Sites::add_site(const Operation& operation, const Activation& input, std::size_t origin,
                     const Use& use, bool is_first) {
  Weight* weight = use.weight;
  starts_with_mean_ = use.leaf == Leaf::mean;
  const bool is_new = first_use(weight) == nullptr;
  const bool is_matrix = matching::long_axes(weight->shape()) > 1;
  const bool is_aside = !is_matrix && !is_first && operation.kind != Kind::norm;
  Site& site =
      sites_.emplace_back(Site{.index = sites_.size(),
                               .kind = is_aside ? Kind::other : operation.kind,
                               .module = is_new ? owner_of(operation, *weight) : operation.module,
                               .input = operation.input,
                               .output = operation.output,
                               .last_operation = operations_ - 1,
                               .origin = origin,
                               .is_buffer = use.is_buffer,
                               .is_unseen = origin == no_origin});
  place(site, Leaf::weight, weight);
  describe_layer(site, operation, input);
  Site& earliest = sites_[first_use(weight)->index];
  site.recurs =
      site.kind == Kind::recurrent || (!is_new && site.mixes() && earliest.kind == site.kind);
  earliest.recurs |= site.recurs;
  if (weight->layer->has(Leaf::count)) place(site, Leaf::count, &weight->layer->at(Leaf::count));
}

/// For the sites of one recurrent operation, in which each cell's matrix for its state comes last.
void Sites::mark_states(std::size_t first, std::size_t end) {
  Weight* state = nullptr;
  for (std::size_t i = end; i-- > first;) {
    const std::string& name = sites_[i].main().entry->name;
    if (contains(name, "weight_hh") || contains(name, "recurrent_kernel"))
      state = &sites_[i].main();
    sites_[i].state = state;
  }
}

/// Each weight of the operation starts a site, or extends the last. Its other tensors join those.
void Sites::add(const Operation& operation, const Activation& input, std::size_t origin) {
  ++operations_;
  const std::size_t first = sites_.size();
  const auto new_site = [&](const Use& use) {
    add_site(operation, input, origin, use, sites_.size() == first);
  };
  std::vector<Use> others;
  std::vector<Weight*> lengths;
  for (const auto& [name, stated, is_buffer] : operation.operands) {
    Weight* weight = weight_named(name);
    if (weight == nullptr || (sites_.size() > first && &sites_.back().main() == weight)) continue;
    if (relation_of(*weight->entry) == Relation::factor) {
      lengths.push_back(weight);
      continue;
    }
    const Leaf leaf = stated.value_or(likely_leaf(operation, *weight, is_buffer));
    if (leaf != Leaf::weight) {
      others.push_back({weight, leaf, is_buffer});
    } else if (sites_.size() > first || !extend_last(operation, weight, leaf, origin)) {
      new_site({weight, leaf, is_buffer});
    }
  }
  const std::size_t end = sites_.size();
  for (const auto& [weight, leaf, is_buffer] : others) {
    // Of several layers in one operation, a bias goes with the one of its name, or the next.
    Site* home = nullptr;
    for (std::size_t i = first; i < sites_.size(); ++i) {
      Site& site = sites_[i];
      if (site.at(leaf) == nullptr && goes_with(site, *weight) &&
          (home == nullptr || site.main().layer == weight->layer))
        home = &site;
    }
    if (home != nullptr) {
      place(*home, leaf, weight);
    } else if (first < end || !extend_last(operation, weight, leaf, origin)) {
      new_site({weight, leaf, is_buffer});
    }
  }
  for (Weight* length : lengths) {
    for (std::size_t i = first; i < end; ++i) {
      if (sites_[i].main().entry->name == length->entry->variable)
        first_uses_.try_emplace(sites_[i].length = length, &sites_[i]);
    }
  }
  if (operation.kind == Kind::recurrent) mark_states(first, end);
}

}  // namespace tensorgraft::porting
