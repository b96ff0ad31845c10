#include "port/search/patches.h"

#include <algorithm>
#include <array>

namespace tensorgraft::porting {
namespace {

/// A weight as a matrix with its inputs in their stored order.
struct FlatWeight {
  explicit FlatWeight(const Site& site)
      : stored(site.main().shape()),
        is_turned(site.layer.orientation == matching::Orientation::outputs_last),
        outputs(is_turned ? stored.back() : stored[0]),
        inputs(site.elements() / outputs) {}

  Shape shape() const { return is_turned ? Shape{inputs, outputs} : Shape{outputs, inputs}; }

  Shape stored;
  bool is_turned;
  std::int64_t outputs;
  std::int64_t inputs;
};

}  // namespace

std::vector<matching::Recipe> recipes_for_patches(const Site& source, const Site& target) {
  const auto is_filter = [](const Site& site) {
    return matching::long_axes(site.main().shape()) > 2;
  };
  if (!source.mixes() || !target.mixes() || source.elements() == 0 ||
      (is_filter(source) && is_filter(target)))
    return {};
  const FlatWeight from(source);
  const FlatWeight to(target);
  if (from.outputs != to.outputs) return {};
  matching::Recipe plain{.axis = to.is_turned ? 1U : 0U};
  if (from.stored != from.shape()) plain.before[0].push_back(matching::reshape_step(from.shape()));
  if (from.is_turned != to.is_turned) plain.before[0].push_back(matching::permute_step({1, 0}));
  if (to.stored != to.shape()) plain.after[0].push_back(matching::reshape_step(to.stored));
  std::vector<matching::Recipe> recipes{plain};
  // Images have three channels, and the latents of diffusion models 4 or 16.
  for (const std::int64_t channels : {3, 4, 16}) {
    if (to.inputs % channels != 0 || to.inputs == channels) continue;
    for (const auto& [outer, inner] :
         {std::pair(channels, to.inputs / channels), {to.inputs / channels, channels}}) {
      recipes.emplace_back(plain).before[0].push_back(
          matching::regroup_step(to.shape(), 1 - plain.axis, {1, outer, inner, 1}));
    }
  }
  return recipes;
}

}  // namespace tensorgraft::porting
