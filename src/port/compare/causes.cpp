#include "port/compare/causes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/box.h"
#include "base/format.h"
#include "base/text.h"
#include "match/model/form.h"
#include "match/values/samples.h"
#include "tensor/kinds.h"

namespace tensorgraft::porting {
namespace {

constexpr const char* suspects_in_norm =
    "its epsilon may differ, or one model adds 1 to the weight";

Activation values_of(const Tensor& tensor) {
  const std::vector<double> values = matching::values_in(tensor, whole(tensor.shape()));
  return {tensor.shape(), {values.begin(), values.end()}};
}

double tolerance_of_weights(const Alignment& alignment) {
  return std::max({Tolerance::finest, 2 * rounding_of(alignment.reference.trace.coarsest),
                   2 * rounding_of(alignment.port.trace.coarsest)});
}

/// One leaf of both sites, with the reference's laid out as the port's is.
std::optional<matching::Sides<Activation>> tensors_at(const Site& wanted, const Site& site,
                                                      Leaf leaf) {
  if (wanted.at(leaf) == nullptr || site.at(leaf) == nullptr) return std::nullopt;
  const std::optional<matching::Fit> fit =
      matching::fit({{wanted.layer.main().layer}, leaf}, {{site.layer.main().layer}, leaf});
  if (!fit) return std::nullopt;
  const Tensor laid_out = with_steps(
      with_steps(wanted.at(leaf)->entry->tensor, fit->recipe.before[0]), fit->recipe.after[0]);
  return {{values_of(laid_out), values_of(site.at(leaf)->entry->tensor)}};
}

/// The number that `got` is `wanted` times, or plus, if there is one.
std::string relation_between(const Activation& wanted, const Activation& got, double tolerance) {
  const auto holds = [&](double factor, double offset) {
    return error_in_shape(affine(wanted, factor, offset), got) <= tolerance;
  };
  if (wanted.values.size() != got.values.size() || got.has_nan) return "";
  if (got.length == 0) return "is all zeros";
  const double offset = (got.sum - wanted.sum) / static_cast<double>(got.values.size());
  if (holds(1, offset))
    return formatted("is the reference's {} {:.4g}", offset > 0 ? "plus" : "less",
                     std::abs(offset));
  for (const double factor : {got.length / wanted.length, -got.length / wanted.length}) {
    if (holds(factor, 0)) return formatted("is the reference's times {:.4g}", factor);
  }
  return "";
}

std::string difference_in(const matching::Sides<Activation>& tensors, double tolerance) {
  const auto& [wanted, got] = tensors;
  if (got.has_nan) return "has NaN";
  if (std::string relation = relation_between(wanted, got, tolerance); !relation.empty())
    return relation;
  if (may_agree(wanted, got, tolerance)) {
    const std::optional<Agreement> other = agreement_in_other_layout(wanted, got, tolerance);
    if (other && other->swapped == Shape{got.shape[0], got.width(), 1}) return "is transposed";
    if (other || may_agree(wanted, got, Tolerance::finest))
      return "has the reference's values in another order";
  }
  const double error = error_between(wanted, got);
  return error < 0.5 ? formatted("differs from the reference's by {:.1e}", error)
                     : "is unlike the reference's, as if it was never loaded";
}

std::string names_of(std::span<const Site* const> sites) {
  std::vector<std::string> names;
  for (const Site* site : sites) {
    if (std::ranges::count(names, site->module) == 0) names.push_back(site->module);
  }
  return some_of(names);
}

}  // namespace

bool is_reordered(const Alignment& alignment, const Site& site) {
  const Sighting& seen = alignment.sighting(site.output);
  if (!seen) return alignment.is_rearranged(site);
  return seen.closest().second.reorders_features(alignment.port.trace.at(site.output).width());
}

bool has_same_values(const Alignment& alignment, const Site& site) {
  const Site* wanted = alignment.counterpart_of(site);
  return wanted != nullptr && may_agree(values_of(wanted->main().entry->tensor),
                                        values_of(site.main().entry->tensor), Tolerance::finest);
}

std::string cause_in_weights(const Alignment& alignment, const Site& site) {
  const double tolerance = tolerance_of_weights(alignment);
  for (const Leaf leaf : {Leaf::weight, Leaf::bias}) {
    if (site.at(leaf) == nullptr || (site.mixes() && !site.recurs && site.index > 0) ||
        site.is_buffer)
      continue;
    const Activation own = values_of(site.at(leaf)->entry->tensor);
    // Norms may be stored less one, and Keras adds up the two biases of torch's recurrent layers.
    const double offset = site.is_vector() && leaf == Leaf::weight ? 1 : 0;
    bool has_same_size = false;
    bool is_known = false;
    for (const Site& other : alignment.reference.sites.all()) {
      const Weight* weight = other.at(leaf);
      if (is_known || weight == nullptr || alignment.reference.sites.first_use(weight) != &other ||
          weight->entry->tensor.elements() != std::ssize(own.values) ||
          other.recurs != site.recurs ||
          (leaf == Leaf::bias && contains(site.main().entry->name + other.main().entry->name, "/")))
        continue;
      has_same_size = true;
      const Activation values = values_of(weight->entry->tensor);
      for (const double added : {0.0, offset, -offset})
        is_known |= may_agree(affine(values, 1, added), own, tolerance);
    }
    if (has_same_size && !is_known)
      return formatted("its {} has values that the reference lacks",
                       leaf == Leaf::bias ? "bias" : "weight");
  }
  return "";
}

std::string cause_in_site(const Alignment& alignment, const Site& site) {
  constexpr std::array nouns{"weight", "bias", "running mean", "running variance"};
  const Site* wanted = alignment.counterpart_of(site);
  if (wanted == nullptr ||
      (site.state != nullptr && site.layer.orientation != wanted->layer.orientation))
    return "some of its outputs are none of the reference's, so its weight or its bias is wrong";
  const double tolerance = tolerance_of_weights(alignment);
  for (const Leaf leaf : {Leaf::weight, Leaf::bias, Leaf::mean, Leaf::variance}) {
    const char* noun = nouns.at(static_cast<std::size_t>(leaf));
    if ((wanted->at(leaf) == nullptr) != (site.at(leaf) == nullptr))
      return formatted("only {} has a {} here",
                       site.at(leaf) == nullptr ? "the reference" : "the port", noun);
    const auto tensors = tensors_at(*wanted, site, leaf);
    if (tensors && error_between((*tensors)[0], (*tensors)[1]) > tolerance)
      return formatted("its {} {}", noun, difference_in(*tensors, tolerance));
  }
  const Activation& input = alignment.port.trace.at(site.input);
  if (alignment.sighting(site.input).nodes.at(wanted->input).reorders_features(input.width()))
    return "its inputs come in another order than the reference's, as after a flatten, and its "
           "weight has not followed";
  const std::string relation = relation_between(alignment.reference.trace.at(wanted->output),
                                                alignment.port.trace.at(site.output), tolerance);
  if (!relation.empty()) return "its weights are the reference's, but its output " + relation;
  using enum Operation::Kind;
  return formatted("its weights are the reference's, so {}",
                   site.kind == convolution ? "its padding, stride or dilation may differ"
                   : site.mixes() || site.kind == lookup ? "its code differs"
                                                         : suspects_in_norm);
}

std::string cause_in_code(const Alignment& alignment, const Call& call,
                          std::span<const Site* const> before, std::size_t node,
                          std::optional<std::size_t> wanted) {
  const Activation& got = alignment.port.trace.at(node);
  if (got.has_nan) return "it makes NaN";
  if (wanted) {
    const std::string relation =
        relation_between(alignment.reference.trace.at(*wanted), got, alignment.tolerance_at(node));
    if (!relation.empty()) return "what it computes " + relation;
  }
  const std::vector<const Site*> within = alignment.port.sites.within(call);
  if (within.size() == 1 && within[0]->is_vector())
    return formatted("its input is right, so {}", suspects_in_norm);
  std::vector<const Site*> mixing;
  std::ranges::copy_if(before, std::back_inserter(mixing), &Site::mixes);
  const bool is_attention = std::ranges::any_of(mixing, [](const Site* site) {
    return site->kind == Operation::Kind::dense && !site->head_sizes.empty();
  });
  if (std::ranges::any_of(mixing,
                          [&](const Site* site) { return is_reordered(alignment, *site); })) {
    return formatted("the values of {} are right, but may be in the wrong order for this code{}",
                     names_of(mixing),
                     is_attention ? ", as with another rotary layout or order of heads. If not, "
                                    "its scale, mask or angles differ"
                                  : ", as when a gate and its values trade places. If not, its "
                                    "activation function differs");
  }
  if (is_attention)
    return formatted(
        "the values of {} are right, so its rotary layout or angles, its scale or its mask may "
        "differ",
        names_of(mixing));
  const bool is_slight = wanted && alignment.error_of(*wanted, node) < 0.01;
  const std::string_view suspects =
      is_slight           ? "it may use another approximation, as of GELU, or another epsilon"
      : mixing.size() > 1 ? "those may have traded places, or an activation function or a residual "
                            "connection differs"
                          : "an activation function, a setting or a residual connection differs";
  return before.empty()
             ? formatted("all before is right, so {}", suspects)
             : formatted("the values of {} are right, so {}", names_of(before), suspects);
}

}  // namespace tensorgraft::porting
