#include "port/search/layouts.h"

#include <bit>
#include <numeric>
#include <set>

#include "base/box.h"
#include "match/model/numbered.h"

namespace tensorgraft::porting {
namespace {

using matching::Recut;
using matching::Steps;

constexpr std::int64_t largest_head = 512;
constexpr double costliest_layout = 10;

/// The ways to read the parts as roles. Only those of queries and keys depend on the head size.
std::vector<Layout> readings_of(const LayoutQuestion& question, std::int64_t head_size) {
  const Shape& parts = question.parts;
  std::vector<Layout> readings{{{}, parts}};
  const auto add = [&](std::size_t part, const Shape& roles, double cost) {
    Shape all = parts;
    all.insert(all.erase(all.begin() + static_cast<std::ptrdiff_t>(part)), roles.begin(),
               roles.end());
    readings.push_back({{cost}, all, part});
  };
  for (std::size_t part = 0; part < parts.size() && parts.size() < 3; ++part) {
    if (parts[part] % 2 == 0) add(part, Shape(2, parts[part] / 2), parts.size() > 1 ? 1 : 0.3);
  }
  if (parts.size() > 1) return readings;
  const std::int64_t rows = parts[0];
  if (rows % 4 == 0 && head_size == 1) add(0, Shape(4, rows / 4), question.has_gates ? 0 : 4);
  for (std::int64_t keys = head_size; 3 * keys <= rows; keys += head_size) {
    const std::int64_t queries = rows - (2 * keys);
    if (queries % keys != 0 || (queries != keys && question.head_sizes.empty())) continue;
    const double cost = queries == question.inputs || question.has_gates ? 0 : 2;
    add(0, {queries, keys, keys}, cost);
    if (queries == keys) continue;
    add(0, {keys, queries, keys}, cost + 1);
    add(0, {keys, keys, queries}, cost + 1);
  }
  return readings;
}

/// Adds to `layouts` a copy of each with each change that `vary` makes.
template <typename Vary>
void multiply(std::vector<Layout>& layouts, const Vary& vary) {
  for (const Layout& layout : std::vector(layouts)) {
    vary(layout, [&](double cost) -> Layout& {
      layouts.push_back(layout);
      layouts.back().cost += cost;
      return layouts.back();
    });
  }
  std::erase_if(layouts, [](const Layout& layout) { return layout.cost > costliest_layout; });
}

/// The rotations of one head size, with their costs.
std::vector<std::pair<Rotation, double>> rotations_of(const LayoutQuestion& question,
                                                      std::int64_t size) {
  if (question.pending.head_size > 0) {
    if (question.pending.head_size != size) return {};
    return {{question.pending, 0}};
  }
  std::set<std::int64_t> lengths{size, size / 2, size / 4, 3 * size / 4};
  for (const std::int64_t seen : question.head_sizes) lengths.insert({seen, 2 * seen});
  std::vector<std::pair<Rotation, double>> rotations;
  for (const std::int64_t length : lengths) {
    if (length > size || length < 4 || length % 2 != 0) continue;
    const double cost = length == size ? 0.7 : (2 * length == size ? 2 : 2.5);
    for (const RotaryLayout layout : {RotaryLayout::pairs, RotaryLayout::halves}) {
      const Rotation rotation{size, length == size ? 0 : length, layout};
      const double surprise = question.usual.head_size > 0 ? 3 : 0;
      rotations.emplace_back(rotation, rotation == question.usual ? 0.3 : cost + surprise);
    }
  }
  return rotations;
}

/// The cost of taking these roles for the ones that rotate, if they can be.
std::optional<double> cost_of_rotating(const LayoutQuestion& question, const Layout& layout,
                                       unsigned rotating) {
  const bool is_pending = question.pending.head_size > 0;
  const int count = std::popcount(rotating);
  if (is_pending ? count != 1 : (count > 2 || (count == 1 && !question.has_later_sibling)))
    return std::nullopt;
  // Queries have the most rows, and values are left over.
  const auto most = std::ranges::max_element(layout.roles) - layout.roles.begin();
  if (layout.roles.size() == 3 && std::ranges::count(layout.roles, layout.roles[most]) == 1 &&
      (rotating >> most & 1U) == 0)
    return std::nullopt;
  if (layout.roles.size() == 2 && count == 2) return 1.5;
  return rotating == 1 || rotating == 3 ? 0 : 0.7;
}

/// Whether the layout leaves all rows in their places, but for a rotation.
bool keeps_row_order(const LayoutQuestion& question, const Layout& layout) {
  return std::ranges::is_sorted(layout.order) && layout.groups_in_whole == layout.groups_in_cut &&
         (layout.groups_in_cut == 1 || question.parts.size() == 1);
}

/// All layouts that rest on one head size. That of size 1 also stands for those that need none.
std::vector<Layout> layouts_with(const LayoutQuestion& question, std::int64_t size, double cost) {
  std::vector<Layout> layouts = readings_of(question, size);
  std::erase_if(layouts, [&](const Layout& layout) {
    return std::ranges::any_of(layout.roles, [&](std::int64_t rows) { return rows % size != 0; });
  });
  for (Layout& layout : layouts) {
    layout.order.resize(layout.roles.size());
    std::iota(layout.order.begin(), layout.order.end(), 0);
    if (size > 1) layout.cost += cost;
  }
  multiply(layouts, [](const Layout& layout, const auto& add) {
    for (auto order = layout.order; layout.cut && std::ranges::next_permutation(order).found;)
      add(order.size() == 2 ? 0.5 : 1.5).order = order;
  });
  const double by_head = size > 1 ? 1 : cost;
  const auto groups_in = [&](const Layout& layout) {
    const std::int64_t groups = std::ranges::min(layout.roles) / size;
    const auto divides = [&](std::int64_t rows) { return rows % groups == 0; };
    return groups > 1 && std::ranges::all_of(layout.roles, divides) ? groups : 1;
  };
  multiply(layouts, [&](const Layout& layout, const auto& add) {
    if (layout.roles.size() > 1 && groups_in(layout) > 1)
      add(by_head).groups_in_whole = groups_in(layout);
  });
  multiply(layouts, [&](const Layout& layout, const auto& add) {
    if (layout.cut && groups_in(layout) > 1) add(by_head).groups_in_cut = groups_in(layout);
  });
  const auto rotations = rotations_of(question, size);
  multiply(layouts, [&](const Layout& layout, const auto& add) {
    for (unsigned rotating = 1; rotating < 1U << layout.roles.size(); ++rotating) {
      const std::optional<double> of_roles = cost_of_rotating(question, layout, rotating);
      if (!of_roles) continue;
      for (const auto& [rotation, own] : rotations) {
        Layout& rotated = add(own + *of_roles);
        rotated.rotation = rotation;
        rotated.rotating = rotating;
      }
    }
  });
  std::erase_if(layouts, [&](const Layout& layout) {
    const bool regroups = layout.groups_in_whole > 1 || layout.groups_in_cut > 1;
    return (layout.cut && layout.rotating == 0 && keeps_row_order(question, layout)) ||
           (size > 1 && !regroups && layout.rotating == 0);
  });
  return layouts;
}

std::uint64_t label_of(const LayoutQuestion& question, const Layout& layout) {
  std::uint64_t label = 1;
  if (layout.rotating == 0 && keeps_row_order(question, layout)) return label;
  const auto& [size, rotated, rotary] = layout.rotation;
  for (const std::int64_t number : {layout.groups_in_whole, layout.groups_in_cut, size, rotated,
                                    static_cast<std::int64_t>(rotary)})
    label = matching::mixed(label, number);
  for (std::size_t role = 0; role < layout.roles.size(); ++role)
    label = matching::mixed(matching::mixed(label, layout.roles[role]), layout.order[role]);
  return matching::mixed(matching::mixed(label, layout.rotating), layout.cut.value_or(9));
}

}  // namespace

std::vector<Layout> layouts_for(const LayoutQuestion& question) {
  const Shape& seen = question.head_sizes;
  const std::int64_t rows = std::reduce(question.parts.begin(), question.parts.end());
  std::vector<Layout> layouts = layouts_with(question, 1, seen.empty() ? 1 : 2.5);
  Shape sizes = seen;
  for (const std::int64_t size : divisors_of(rows)) {
    if (std::ranges::count(seen, size) == 0) sizes.push_back(size);
  }
  double of_seen = 0;
  for (const std::int64_t size : sizes) {
    if (size < 2 || size > largest_head || rows % size != 0) continue;
    const bool is_seen = std::ranges::count(seen, size) > 0;
    const double cost = size == question.pending.head_size || size == question.usual.head_size
                            ? 0
                            : (is_seen ? of_seen : 5);
    if (is_seen) of_seen += 1.2;
    std::ranges::move(layouts_with(question, size, cost), std::back_inserter(layouts));
  }
  for (Layout& layout : layouts) {
    layout.label = label_of(question, layout);
    if (layout.rotating != 0) {
      Layout plain = layout;
      plain.rotating = 0;
      plain.rotation = {};
      layout.unrotated = label_of(question, plain);
    }
    if (question.pending.head_size > 0 && layout.rotating == 0) layout.cost += 1;
  }
  sort_by_cost(layouts);
  return layouts;
}

void Layout::apply(matching::Link& link) const {
  const bool is_filter = link.targets[0]->shape().size() > 2;
  matching::Recipe& recipe = link.own_transform().recipe;
  const std::size_t axis = recipe.axis;
  const bool is_split = recipe.after.size() > 1;
  const std::size_t parts = is_split ? recipe.after.size() : recipe.before.size();
  // The steps lie next to the join or the cut, where the outputs are on the recipe's axis.
  const auto add = [&](bool is_after, std::size_t tensor, const Steps& steps) {
    Steps& own = (is_after ? recipe.after : recipe.before)[tensor];
    own.insert(is_after ? own.begin() : own.end(), steps.begin(), steps.end());
  };
  std::vector<Steps> steps(roles.size());
  for (std::size_t role = 0; role < roles.size(); ++role) {
    if ((rotating >> role & 1U) != 0) steps[role] = {rotation.step(axis, roles[role], is_filter)};
  }
  if (cut && parts == 1)
    return add(false, 0,
               {recut_step(axis, Recut{roles, order, groups_in_cut, groups_in_whole, steps})});

  for (std::size_t part = 0, role = 0; part < parts; ++part, ++role) {
    if (part != cut) {
      add(is_split, part, steps[role]);
      continue;
    }
    Recut halves{{}, {0, 1}, 1, 1, {steps[role], steps[role + 1]}};
    (is_split ? halves.groups_after : halves.groups_before) = groups_in_cut;
    if (groups_in_cut > 1 || (rotating >> role & 3U) != 0)
      add(is_split, part, {recut_step(axis, halves)});
    ++role;
  }
  if (!cut) recipe.groups = groups_in_whole;
  if (!cut || (groups_in_whole == 1 && std::ranges::is_sorted(order))) return;
  Recut whole{roles, order, 1, groups_in_whole};
  if (is_split) {
    std::swap(whole.groups_before, whole.groups_after);
    for (std::size_t at = 0; at < order.size(); ++at) {
      whole.sizes[at] = roles[order[at]];
      whole.order[order[at]] = at;
    }
  }
  add(!is_split, 0, {recut_step(axis, whole)});
}

}  // namespace tensorgraft::porting
