#include "match/layout/positions.h"

#include <algorithm>
#include <cmath>

#include "base/box.h"
#include "base/format.h"
#include "checkpoint/naming.h"
#include "checkpoint/settings.h"
#include "match/model/model.h"
#include "tensor/impl.h"

namespace tensorgraft::matching {
namespace {

/// A class token and a distillation token. Where a model has more, they may as well come last.
constexpr std::int64_t most_class_tokens = 2;

bool are_position_tables(const Entry& from, const Entry& to) {
  const Shape& shape = from.tensor.shape();
  return names_positions(to.name) && is_floating(from.tensor.dtype()) &&
         !is_packed(from.tensor.dtype()) && is_floating(to.tensor.dtype()) && shape.size() > 1 &&
         shape.size() == to.tensor.shape().size() && shape != to.tensor.shape();
}

/// The interpolation, if it turns one shape into the other while `others` rows stay.
std::optional<Step> interpolation_for(Shape from, const Shape& to, const Shape& old_grid,
                                      const Shape& new_grid, std::int64_t others) {
  const auto rows = std::ranges::find_if(from, [](std::int64_t size) { return size != 1; });
  const auto sides = std::ranges::search(from, old_grid);
  if (from.size() > 2 && !sides.empty()) {
    std::ranges::copy(new_grid, sides.begin());
  } else if (rows != from.end() && long_axes(from) <= 2 &&
             *rows == element_count(old_grid) + others) {
    *rows = element_count(new_grid) + others;
  }
  if (from != to) return std::nullopt;
  return Step{Step::Kind::resize, formatted("interpolate < {}x{} {}x{}", old_grid[0], old_grid[1],
                                            new_grid[0], new_grid[1])};
}

Shape square_within(std::int64_t cells) {
  return Shape(2, static_cast<std::int64_t>(std::sqrt(static_cast<double>(cells))));
}

}  // namespace

std::optional<Step> stated_interpolation(const Checkpoint& source, const Entry& from,
                                         const Checkpoint& target, const Entry& to) {
  const SettingsPtr& before = source.traits().settings;
  const SettingsPtr& after = target.traits().settings;
  if (!before || !after || before->patch_grid.empty() || after->patch_grid.empty() ||
      !are_position_tables(from, to) || names_relative_positions(to.name))
    return std::nullopt;
  for (std::int64_t tokens = 0; tokens <= most_class_tokens; ++tokens) {
    if (auto step = interpolation_for(from.tensor.shape(), to.tensor.shape(), before->patch_grid,
                                      after->patch_grid, tokens))
      return step;
  }
  return std::nullopt;
}

std::optional<Step> likely_interpolation(const Entry& from, const Entry& to) {
  if (!are_position_tables(from, to) || from.tensor.elements() == 0 || to.tensor.elements() == 0)
    return std::nullopt;
  const Shape& shape = from.tensor.shape();
  const auto [old_size, new_size] = std::ranges::mismatch(shape, to.tensor.shape());
  if (long_axes(shape) > 2)
    return interpolation_for(shape, to.tensor.shape(), Shape(2, *old_size), Shape(2, *new_size), 0);
  const Shape grid = square_within(*old_size);
  const std::int64_t others = *old_size - element_count(grid);
  const bool is_usual = names_relative_positions(to.name)
                            ? others == 0 || (others == class_distances && grid[0] % 2 == 1)
                            : others <= most_class_tokens;
  if (!is_usual) return std::nullopt;
  return interpolation_for(shape, to.tensor.shape(), grid, square_within(*new_size), others);
}

}  // namespace tensorgraft::matching
