#include "match/values/profile.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "match/model/numbered.h"
#include "match/values/samples.h"
#include "tensor/impl.h"

namespace tensorgraft::matching {
namespace {

constexpr std::size_t most_layers = 6;
constexpr std::int64_t most_columns = 128;
constexpr std::int64_t smallest_part = 64;
constexpr std::int64_t smallest_head = 8;
// The true layout explains this share of the variance at least, and this many times what any other
// does. In 14 trained models it explained 0.19 to 0.98, and was always the best.
constexpr double least_share = 0.15;
constexpr double least_lead = 2;

const Weight& fused_of(const Link& link) {
  return *(link.sources.size() == 1 ? link.sources : link.targets)[0];
}

/// The logarithm of each row's squared length, less their mean.
std::vector<double> profile_of(const Weight& fused) {
  const std::size_t axis = output_axis(fused);
  Box box{{0, 0}, fused.shape()};
  box.size[1 - axis] = std::min(box.size[1 - axis], most_columns);
  const std::vector<double> values = values_in(fused.entry->tensor, box);
  std::vector<double> lengths(box.size[axis]);
  for (std::size_t i = 0; i < values.size(); ++i)
    lengths[axis == 0 ? i / box.size[1] : i % box.size[1]] += values[i] * values[i];
  for (double& length : lengths) length = std::log(length + 1e-30);
  const double mean =
      std::reduce(lengths.begin(), lengths.end()) / static_cast<double>(lengths.size());
  for (double& length : lengths) length -= mean;
  return lengths;
}

/// The share of the profile's variance that lies between the parts, if they go in so many groups.
double share_explained(const std::vector<double>& profile, const Shape& sizes,
                       std::int64_t groups) {
  std::array<double, 3> sums{};
  auto row = profile.begin();
  for (std::int64_t share = 0; share < 3 * groups; ++share) {
    const auto start = std::exchange(row, row + (sizes[share % 3] / groups));
    sums[share % 3] += std::reduce(start, row);
  }
  double between = 0;
  for (const std::size_t part : {0, 1, 2})
    between += sums[part] * sums[part] / static_cast<double>(sizes[part]);
  return between / std::transform_reduce(profile.begin(), profile.end(), profile.begin(), 1e-9);
}

/// 0 if the layers do not show it.
std::int64_t groups_in(std::vector<Link*> layers) {
  std::erase_if(layers, [](const Link* link) { return fused_of(*link).leaf != Leaf::weight; });
  const std::size_t step = 1 + ((layers.size() - 1) / most_layers);
  std::map<std::int64_t, double> shares;
  double count = 0;
  for (std::size_t i = 0; i < layers.size(); i += step, ++count) {
    const Shape& sizes = layers[i]->recipe().sizes;
    const std::vector<double> profile = profile_of(fused_of(*layers[i]));
    for (std::int64_t groups = 1; groups * smallest_head <= sizes[1]; ++groups) {
      if (sizes[0] % groups == 0 && sizes[1] % groups == 0)
        shares[groups] += share_explained(profile, sizes, groups);
    }
  }
  for (const auto& [groups, share] : shares) {
    const auto is_rival = [&, own = share](const auto& other) {
      return !(own >= least_lead * other.second);
    };
    if (share >= least_share * count && std::ranges::count_if(shares, is_rival) == 1) return groups;
  }
  return 0;
}

}  // namespace

void measure_groups(Links& links) {
  std::map<std::uint64_t, std::vector<Link*>> stacks;
  for (Link& link : links) {
    const Shape& sizes = link.recipe().sizes;
    if (!link.is_sure() || link.transform->is_arranged || link.stacked > 0 || sizes.size() != 3 ||
        sizes[1] != sizes[2] || sizes[1] < smallest_part)
      continue;
    const Layer& layer = *fused_of(link).layer;
    const Tensor& weight = layer.main().entry->tensor;
    if (weight.has_values() && weight.shape().size() == 2 && is_floating(weight.dtype()) &&
        !is_packed(weight.dtype()))
      stacks[mixed(hash_without_numbers(layer.path), hash_of_form(layer))].push_back(&link);
  }
  for (const auto& [form, members] : stacks) {
    const std::int64_t groups = groups_in(members);
    if (groups == 0) continue;
    for (Link* link : members) link->own_transform().measured_groups = groups;
  }
}

}  // namespace tensorgraft::matching
