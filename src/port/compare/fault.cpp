#include "port/compare/fault.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "port/compare/causes.h"

namespace tensorgraft::porting {
namespace {

class FaultFinder {
 public:
  FaultFinder(const Alignment& alignment, std::span<const std::size_t> wrong)
      : alignment_(alignment),
        trace_(alignment.port.trace),
        sites_(alignment.port.sites.all()),
        is_suspect_(trace_.nodes.size()),
        last_(std::ranges::max(wrong)) {
    for (const Site& site : sites_) {
      if (!alignment.sighting(site.output) && alignment.is_rearranged(site))
        rearranged_.insert(trace_.nodes[site.output].origin);
    }
    for (const std::size_t node : wrong) is_suspect_[node] = true;
    for (std::size_t node = last_ + 1; node-- > 0;) {
      for (const std::size_t parent : trace_.nodes[node].parents) {
        if (is_suspect_[node] && !is_right(parent)) is_suspect_[parent] = true;
      }
    }
  }

  Fault find() const {
    auto site = sites_.begin();
    for (const Call& call : trace_.calls) {
      for (; site != sites_.end() && site->last_operation < call.end_operation; ++site) {
        if (!is_suspect_[site->output] || !alignment_.sighting(site->input)) continue;
        if (!alignment_.readers_of(*site).empty()) return in_site(*site);
        if (std::optional<Fault> fault = cut_short(site->input)) return *fault;
      }
      if (std::optional<Fault> fault = in_code_of(call)) return *fault;
    }
    return in_call(trace_.calls.back());
  }

 private:
  bool is_right(std::size_t node) const {
    return alignment_.sighting(node) || rearranged_.contains(trace_.nodes[node].origin);
  }

  /// Empty unless the call makes a wrong output from a right input, and is known to be at fault.
  std::optional<Fault> in_code_of(const Call& call) const {
    const std::optional<std::size_t> input = call.input;
    if (!is_suspect_[call.output] || !input || !alignment_.sighting(*input)) return std::nullopt;
    if (std::optional<Fault> fault = call.has_weights() ? cut_short(*input) : std::nullopt)
      return fault;
    const auto reads_it = [&](const Site& one) {
      return one.mixes() && one.origin == trace_.nodes[call.output].origin;
    };
    if (alignment_.counterpart_of(call) == nullptr && std::ranges::none_of(sites_, reads_it))
      return std::nullopt;
    return in_call(call);
  }

  Fault at(const Site& site, std::string cause) const {
    const Site* wanted = alignment_.counterpart_of(site);
    const std::vector<const Site*> readers = alignment_.readers_of(site);
    const double error = wanted != nullptr && !alignment_.sighting(site.output)
                             ? alignment_.error_of(wanted->output, site.output)
                             : std::nan("");
    const Site* named = wanted != nullptr || readers.empty() ? wanted : readers[0];
    return {{site.module, named != nullptr ? named->module : "", error,
             ComparedLayer::Status::differs, std::move(cause)},
            site.output};
  }

  /// A module that returns `node`, which the reference has only on its way to that module's output.
  std::optional<Fault> cut_short(std::size_t node) const {
    const Sighting& seen = alignment_.sighting(node);
    const std::vector<Call>& others = alignment_.reference.trace.calls;
    const auto takes_it = [&](const Call& other) {
      return other.has_weights() && other.input && seen.has(*other.input);
    };
    const auto maker =
        std::ranges::find(trace_.calls.rbegin(), trace_.calls.rend(), node, &Call::output);
    if (std::ranges::any_of(others, takes_it) || maker == trace_.calls.rend()) return std::nullopt;
    const std::optional<std::size_t> input = maker->input;
    if (!input) return std::nullopt;
    const Sighting& given = alignment_.sighting(*input);
    for (const Call& other : others) {
      if (!other.input || !given.has(*other.input) || seen.has(other.output) ||
          other.output < seen.closest().first || &other == &others.back())
        continue;
      return Fault{{maker->name, other.name, alignment_.error_of(other.output, node),
                    ComparedLayer::Status::differs,
                    "it returns what the reference has only on the way to its output, so a "
                    "residual connection or a last step may be missing"},
                   node};
    }
    return std::nullopt;
  }

  Fault in_site(const Site& site) const {
    if (std::optional<Fault> fault =
            site.recurs ? in_weights(site.last_operation, 0) : std::nullopt)
      return *fault;
    // Its weight may be right, and an earlier layer's outputs out of order.
    const bool is_out_of_order = alignment_.sighting(site.input)
                                     .closest()
                                     .second.reorders_features(trace_.at(site.input).width());
    for (std::size_t back = 1; is_out_of_order && back <= std::min<std::size_t>(site.index, 3);
         ++back) {
      const std::size_t i = site.index - back;
      if (sites_[i].mixes() && is_reordered(alignment_, sites_[i]) &&
          has_same_values(alignment_, site))
        return at(sites_[i], formatted("its outputs come in another order than {} reads them in",
                                       in_quotes(site.module)));
    }
    return at(site, cause_in_site(alignment_, site));
  }

  /// The sites whose right outputs feed `node`.
  std::vector<const Site*> sites_before(std::size_t node, const Call& call) const {
    std::vector<bool> feeds(node + 1);
    feeds[node] = true;
    for (std::size_t at = node + 1; at-- > 0;) {
      // A norm between a layer and the code leaves the order of its features as it is.
      const bool passes =
          at == node || is_suspect_[at] || std::ranges::none_of(sites_, [&](const Site& site) {
            return site.mixes() && site.output == at;
          });
      for (const std::size_t parent : trace_.nodes[at].parents)
        feeds[parent] = feeds[parent] || (feeds[at] && passes);
    }
    std::vector<const Site*> before;
    for (const Site& site : sites_) {
      if (site.output <= node && feeds[site.output] && is_right(site.output) &&
          site.last_operation >= call.first_operation)
        before.push_back(&site);
    }
    return before;
  }

  /// A fault if the site gives the values of one layer of the reference, but is named like another
  /// that reads the same input.
  std::optional<Fault> swapped_with_sibling(const Site& site) const {
    const Site* given = alignment_.counterpart_of(site);
    const auto role = [](const Site& one) { return one.main().layer->own_concepts; };
    for (const Site* other :
         given != nullptr ? alignment_.readers_of(site) : std::vector<const Site*>()) {
      const bool has_same_role =
          other->module == site.module ||
          (role(*other) == role(site) && matching::contradict(role(site), role(*given)));
      if (other->module == given->module || !has_same_role || other->elements() != site.elements())
        continue;
      Fault fault = at(
          site, formatted("it gives what the reference's {} gives, so the two have traded places",
                          in_quotes(given->module)));
      fault.layer.reference = other->module;
      fault.layer.error = alignment_.error_of(other->output, site.output);
      return fault;
    }
    return std::nullopt;
  }

  /// The first suspect site among these operations whose weights alone show that it is wrong. A
  /// recurrent layer hides its inner values, so all later ones count too.
  std::optional<Fault> in_weights(std::size_t first_operation, std::size_t end_operation) const {
    for (const Site& site : sites_) {
      if (!is_suspect_[site.output] || site.last_operation < first_operation ||
          (site.last_operation >= end_operation && !site.recurs) ||
          alignment_.port.sites.first_use(&site.main()) != &site)
        continue;
      if (std::string cause = cause_in_weights(alignment_, site); !cause.empty())
        return at(site, std::move(cause));
    }
    return std::nullopt;
  }

  Fault in_call(const Call& call) const {
    if (std::optional<Fault> fault = in_weights(call.first_operation, call.end_operation))
      return *fault;
    const std::vector<const Site*> within = alignment_.port.sites.within(call);
    const auto found = std::ranges::find_if(
        within, [&](const Site* site) { return site->mixes() && is_suspect_[site->input]; });
    const Site* first_wrong = found != within.end() ? *found : nullptr;
    const bool is_whole = &call == &trace_.calls.back();
    const std::size_t output = is_whole ? last_ : call.output;
    const std::vector<const Site*> before =
        sites_before(first_wrong != nullptr ? first_wrong->input : output, call);
    std::vector<const Site*> reordered;
    for (const Site* site : before) {
      if (std::optional<Fault> fault = site->mixes() ? swapped_with_sibling(*site) : std::nullopt)
        return *fault;
      if (site->mixes() && is_reordered(alignment_, *site)) reordered.push_back(site);
    }
    // Rotary layouts differ in two layers, and one that is fused may have any order.
    if (reordered.size() == 1 && std::ranges::count_if(before, &Site::mixes) > 2 &&
        alignment_.counterpart_of(*reordered[0]) != nullptr)
      return at(*reordered[0], "it alone gives the reference's values in another order");

    const Call* wanted = alignment_.counterpart_of(call);
    const std::optional<std::size_t> wanted_node =
        wanted != nullptr ? std::optional(wanted->output) : std::nullopt;
    Fault fault{{call.name, wanted != nullptr ? wanted->name : "",
                 wanted != nullptr ? alignment_.error_of(wanted->output, output) : std::nan(""),
                 ComparedLayer::Status::differs,
                 cause_in_code(alignment_, call, before, output, wanted_node)},
                output};
    if (is_whole && first_wrong != nullptr) {
      // The code is the model's own, so the layer after it says more.
      fault = {{first_wrong->module, "", std::nan(""), fault.layer.status,
                "the model's own code gives it a wrong input: " + fault.layer.cause},
               first_wrong->output};
    }
    return fault;
  }

  const Alignment& alignment_;
  const Trace& trace_;
  const std::deque<Site>& sites_;
  /// For each node: whether it is not right, and nor is anything between it and a wrong output.
  std::vector<bool> is_suspect_;
  /// The origins of the outputs that are right, though they are fused or ordered otherwise.
  std::set<std::size_t> rearranged_;
  std::size_t last_;
};

}  // namespace

Fault find_fault(const Alignment& alignment, std::span<const std::size_t> wrong) {
  return FaultFinder(alignment, wrong).find();
}

}  // namespace tensorgraft::porting
