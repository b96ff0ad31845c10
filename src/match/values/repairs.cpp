#include "match/values/repairs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/box.h"
#include "base/format.h"
#include "base/text.h"
#include "match/layout/layout.h"
#include "match/layout/tensors.h"
#include "tensor/kinds.h"

namespace tensorgraft::matching {
namespace {

/// An axis longer than this is a vocabulary, which nobody regroups.
constexpr std::int64_t longest_regrouped = 1 << 17;
constexpr std::int64_t most_heads = 256;

/// What converters do to each value, besides scaling it.
constexpr auto functions =
    std::to_array<std::string_view>({"[<]+1", "[<]-1", "-exp([<])", "log(-[<])"});

/// Each part as the sources give it and as the targets have it, between the steps before and those
/// after. Those are reshapes and permutations.
std::vector<Sides<Tensor>> parts_of(const Link& link, const Recipe& recipe) {
  const std::vector<Tensor> sources = prepared_sources(link, recipe, 0);
  const std::vector<Tensor> middle = joined_or_cut(sources, recipe);
  std::vector<Tensor> targets = tensors_of(link, link.targets, 0);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    for (std::span<const Step> steps = recipe.after[i]; !steps.empty();
         steps = steps.first(steps.size() - 1)) {
      AxisOrder back(steps.back().kind == Step::Kind::permute ? steps.back().numbers.size() : 0);
      for (std::size_t axis = 0; axis < back.size(); ++axis)
        back[steps.back().numbers[axis]] = axis;
      targets[i] =
          back.empty()
              ? reshape(targets[i], with_steps(middle[i], steps.first(steps.size() - 1)).shape())
              : permute(targets[i], back);
    }
  }
  if (sources.size() > 1) targets = joined_or_cut(targets, recipe);
  std::vector<Sides<Tensor>> parts;
  for (std::size_t i = 0; i < targets.size(); ++i)
    parts.push_back({(sources.size() > 1 ? sources : middle)[i], targets[i]});
  return parts;
}

/// The cells at the start of all axes but one.
Tensor line_of(const Tensor& tensor, std::size_t axis) {
  Box line{Shape(tensor.shape().size(), 0), Shape(tensor.shape().size(), 1)};
  line.size[axis] = tensor.shape()[axis];
  return reshape(slice(tensor, line), {line.size[axis]});
}

/// Sizes {a, b, c, d} of which `from` read as [a, b, c, d] is `to` read as [a, c, b, d].
std::optional<Shape> swapped_groups(const std::vector<double>& from, const std::vector<double>& to,
                                    const Tolerance& tolerance) {
  const std::int64_t length = std::ssize(from);
  const Shape divisors = divisors_of(length);
  for (const std::int64_t d : divisors) {
    for (const std::int64_t c : divisors) {
      for (const std::int64_t b : divisors) {
        if (b == 1 || c == 1 || length % (b * c * d) != 0) continue;
        std::int64_t at = 0;
        for (; at < length; ++at) {
          const std::int64_t within = at % (b * c * d);
          const std::int64_t moved =
              at - within + (((within / d % c * b) + (within / d / c)) * d) + (at % d);
          if (!tolerance.allows(from[at], to[moved])) break;
        }
        if (at == length) return Shape{length / (b * c * d), b, c, d};
      }
    }
  }
  return std::nullopt;
}

/// A step for a tensor of this shape, along this axis.
using AxisStep = std::function<Step(const Shape& shape, std::size_t axis)>;

/// The other orders that an axis of this length may have: parts that trade places, heads of which
/// only some rows rotate, and fused layers of queries, keys and values.
std::vector<AxisStep> orders_for(std::int64_t length) {
  using enum RotaryLayout;
  std::vector<AxisStep> orders;
  for (const std::size_t count : {2, 3, 4}) {
    std::vector<std::size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    while (length % std::ssize(order) == 0 && std::ranges::next_permutation(order).found)
      orders.emplace_back(
          [order](const Shape& /*shape*/, std::size_t axis) { return reorder_step(axis, order); });
  }
  AttentionLayout from(nullptr);
  for (const std::int64_t size : divisors_of(length)) {
    from.head_size = size;
    const std::int64_t all = length / size;
    if (size < 4 || size % 2 != 0 || all > 3 * most_heads || size > 512) continue;
    for (from.rotary_size = size; from.rotary_size > 2 && from.rotary_size % 2 == 0;
         from.rotary_size /= 2) {
      for (const RotaryLayout layout : {pairs, halves})
        orders.emplace_back([=](const Shape& /*shape*/, std::size_t axis) {
          return rotary_step(axis, all, from.rotary_size < size ? from.rotary_size : 0, layout);
        });
    }
    from.rotary_size = size;
    for (const std::int64_t key_heads : divisors_of(all)) {
      from.key_heads = key_heads;
      from.heads = all - (2 * key_heads);
      for (const int change : {0, 1, 2, 3}) {
        AttentionLayout to = from;
        from.qkv = change == 0 ? QkvLayout::by_head : QkvLayout::in_order;
        to.qkv = change == 1 ? QkvLayout::by_head : QkvLayout::in_order;
        from.rotary = change == 2 ? pairs : halves;
        to.rotary = change == 3 ? pairs : halves;
        if (from.heads >= key_heads)
          orders.emplace_back(
              [=](const Shape& /*shape*/, std::size_t axis) { return fused_step(axis, from, to); });
      }
    }
  }
  return orders;
}

/// The change of one part. The axis counts as the recipe's does, and is empty for arithmetic.
struct PartRepair {
  AxisStep step{};
  std::optional<std::size_t> axis{};
};

std::optional<PartRepair> find_order(const Sides<Tensor>& part, std::size_t axis,
                                     bool& is_scrambled) {
  const Shape& shape = part[0].shape();
  if (shape[axis] < 4 || shape[axis] > longest_regrouped) return std::nullopt;
  const Tolerance tolerance(part[0].dtype(), part[1].dtype());
  const auto allows = [&](double a, double b) { return tolerance.allows(a, b); };
  const Box whole{{0}, {shape[axis]}};
  const Tensor line = line_of(part[0], axis);
  const Sides<std::vector<double>> lines{values_in(line, whole),
                                         values_in(line_of(part[1], axis), whole)};
  Sides<std::vector<double>> sorted = lines;
  for (std::vector<double>& values : sorted) {
    if (std::ranges::any_of(values, [](double value) { return std::isnan(value); }))
      return std::nullopt;
    std::ranges::sort(values);
  }
  if (!std::ranges::equal(sorted[0], sorted[1], allows) ||
      std::ranges::equal(lines[0], lines[1], allows))
    return std::nullopt;
  is_scrambled = true;
  std::vector<AxisStep> orders = orders_for(shape[axis]);
  if (const std::optional<Shape> groups = swapped_groups(lines[0], lines[1], tolerance)) {
    const AxisStep regroup = [=](const Shape& own, std::size_t along) {
      return regroup_step(own, along, *groups);
    };
    // A rotary layout is one such regrouping, and reads better under its name.
    orders.insert((*groups)[3] == 1 && ((*groups)[1] == 2 || (*groups)[2] == 2) ? orders.end()
                                                                                : orders.begin(),
                  regroup);
  }
  const Tensor held = Tensor::from_memory(DType::float64, {shape[axis]}, lines[0].data(), nullptr);
  for (const AxisStep& order : orders) {
    if (std::ranges::equal(values_in(with_steps(held, {{order(held.shape(), 0)}}), whole), lines[1],
                           allows) &&
        compare_samples(with_steps(part[0], {{order(shape, axis)}}), part[1]) == Likeness::same)
      return PartRepair{order, axis};
  }
  return std::nullopt;
}

std::optional<PartRepair> find_function(const Sides<Tensor>& part, bool& is_correlated) {
  const Sides<std::vector<double>> samples{sample_of(part[0], 0), sample_of(part[1], 0)};
  const auto count = static_cast<double>(samples[0].size());
  const auto dot = [&](std::size_t a, std::size_t b) {
    return std::transform_reduce(samples[a].begin(), samples[a].end(), samples[b].begin(), 0.0);
  };
  const auto covariance = [&](std::size_t a, std::size_t b) {
    return dot(a, b) - (std::reduce(samples[a].begin(), samples[a].end()) *
                        std::reduce(samples[b].begin(), samples[b].end()) / count);
  };
  if (count < 4 || !(4 * covariance(0, 1) * covariance(0, 1) > covariance(0, 0) * covariance(1, 1)))
    return std::nullopt;
  is_correlated |= count >= 32;
  std::vector<std::string> expressions(functions.begin(), functions.end());
  expressions.push_back(formatted("[<]*{:.9g}", dot(0, 1) / dot(0, 0)));
  for (const std::string& expression : expressions) {
    const Step step = compute_step(expression);
    if (compare_samples(with_steps(part[0], {&step, 1}), part[1], true) == Likeness::same)
      return PartRepair{[=](const Shape& /*shape*/, std::size_t /*axis*/) { return Step(step); }};
  }
  return std::nullopt;
}

/// Repairs each part of a link whose parts lie in so many groups.
Repair repair_parts(const Link& link, std::int64_t groups, Diagnosis& diagnosis) {
  Recipe recipe = link.recipe();
  recipe.groups = groups;
  std::vector<PartRepair> repairs;
  for (const Sides<Tensor>& part : parts_of(link, recipe)) {
    std::optional<PartRepair> found;
    if (compare_samples(part[0], part[1]) != Likeness::differ) found.emplace();
    for (std::size_t axis = 0; axis < part[0].shape().size() && !found; ++axis)
      found = find_order(part, axis, diagnosis.is_scrambled);
    if (!found) found = find_function(part, diagnosis.is_correlated);
    if (!found) return {};
    repairs.push_back(*found);
  }
  return [=, outputs = recipe.axis, leaf = link.targets[0]->leaf](Recipe& own,
                                                                  const Link& repaired) {
    own.groups = groups;
    const bool follows = repaired.targets[0]->leaf != leaf;
    const std::vector<Sides<Tensor>> parts = parts_of(repaired, own);
    for (std::size_t i = 0; i < repairs.size(); ++i) {
      if (!repairs[i].step || (follows && repairs[i].axis != outputs)) continue;
      Steps& steps = own.after.size() > 1 ? own.after[i] : own.before[i];
      steps.insert(own.after.size() > 1 ? steps.begin() : steps.end(),
                   repairs[i].step(parts[i][0].shape(), follows ? 0 : repairs[i].axis.value_or(0)));
    }
  };
}

}  // namespace

Likeness likeness_under(const Link& link, const Recipe& recipe) {
  Likeness least = Likeness::same;
  bool varies = false;
  // The first member of a stack and its last.
  for (std::size_t member = 0; member < std::max<std::size_t>(link.stacked, 1);
       member += std::max<std::size_t>(link.stacked, 2) - 1) {
    const std::vector<Tensor> made = made_by(link, recipe, member);
    const std::vector<Tensor> wanted = tensors_of(link, link.targets, member);
    for (std::size_t i = 0; i < made.size() && least != Likeness::differ; ++i) {
      const Likeness own = compare_samples(made[i], wanted[i], recipe.has(Step::Kind::compute));
      least = std::min(least, own);
      varies |= own == Likeness::same;
    }
  }
  return least == Likeness::constant && varies ? Likeness::same : least;
}

Diagnosis diagnose(const Link& link) {
  Diagnosis diagnosis;
  if (link.recipe().has(Step::Kind::compute) || link.recipe().has(Step::Kind::rearrange))
    return diagnosis;
  const Shape& sizes = link.recipe().sizes;
  const std::int64_t common =
      std::reduce(sizes.begin(), sizes.end(), sizes.empty() ? 1 : sizes[0],
                  [](std::int64_t a, std::int64_t b) { return std::gcd(a, b); });
  Link other_way = link;
  other_way.own_transform().recipe = with_square_transposed(link);
  for (const Link* tried : {&link, &std::as_const(other_way)}) {
    if (tried != &link && tried->recipe() == link.recipe()) break;
    for (const std::int64_t groups : divisors_of(common)) {
      const Repair repair =
          groups <= most_heads ? repair_parts(*tried, groups, diagnosis) : Repair();
      if (!repair) continue;
      diagnosis.repair = [repair, turns = tried != &link](Recipe& recipe, const Link& own) {
        if (turns && own.targets[0]->leaf == Leaf::weight) recipe = with_square_transposed(own);
        repair(recipe, own);
      };
      return diagnosis;
    }
  }
  return diagnosis;
}

}  // namespace tensorgraft::matching
