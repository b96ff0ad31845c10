#include "match/model/step.h"

#include "base/format.h"
#include "base/text.h"
#include "tensor/kinds.h"

namespace tensorgraft::matching {
namespace {

std::string list_of(const Shape& numbers) {
  std::vector<std::string> texts;
  for (const std::int64_t number : numbers) texts.push_back(std::to_string(number));
  return texts.empty() ? "()" : joined(texts, ",");
}

std::string name_of_part(const Recut& recut, std::size_t part) {
  if (part < recut.letters.size()) return {recut.letters[part]};
  return recut.order.size() > 26 ? formatted("p{}", part)
                                 : std::string{static_cast<char>('a' + part)};
}

}  // namespace

Step reshape_step(const Shape& shape) {
  return {Step::Kind::reshape, "reshape < " + list_of(shape), shape};
}

Step permute_step(const Shape& axes) {
  return {Step::Kind::permute, axes.size() == 2 ? "transpose <" : "permute < " + list_of(axes),
          axes};
}

Step resize_step(const Shape& shape) { return {Step::Kind::resize, "resize < " + list_of(shape)}; }

Step compute_step(std::string_view expression) {
  return {Step::Kind::compute, formatted("compute > {}", expression)};
}

Step regroup_step(const Shape& shape, std::size_t axis, const Shape& sizes) {
  // The other axes join the outermost and the innermost group.
  Shape grouped = sizes;
  for (std::size_t other = 0; other < shape.size(); ++other) {
    if (other != axis) grouped[other < axis ? 0 : 3] *= shape[other];
  }
  return {Step::Kind::rearrange, formatted("reshape < {}\npermute < 0,2,1,3\nreshape < {}",
                                           list_of(grouped), list_of(shape))};
}

std::string axis_of_parts(std::size_t axis, std::int64_t groups) {
  return groups > 1 ? formatted("{}/{}", axis, groups) : std::to_string(axis);
}

Step recut_step(std::size_t axis, const Recut& recut) {
  std::vector<std::string> before;
  std::vector<std::string> after;
  std::string changes;
  for (std::size_t part = 0; part < recut.order.size(); ++part) {
    const std::string name = name_of_part(recut, part);
    before.push_back(recut.sizes.empty() ? name : formatted("{}={}", name, recut.sizes[part]));
    after.push_back(name_of_part(recut, recut.order[part]));
    for (const Step& step : part < recut.steps.size() ? recut.steps[part] : Steps()) {
      for (const char c : step.lines + "\n")
        changes += c == '<' || c == '>' ? formatted("{}~{}", c, name) : std::string{c};
    }
  }
  return {Step::Kind::rearrange,
          formatted("split < {} >~{{{}}}\n{}concat <~{{{}}} {} >",
                    axis_of_parts(axis, recut.groups_before), joined(before, ","), changes,
                    joined(after, ","), axis_of_parts(axis, recut.groups_after))};
}

Step reorder_step(std::size_t axis, std::span<const std::size_t> order) {
  return recut_step(axis, {.order = {order.begin(), order.end()}});
}

Step rotary_step(std::size_t axis, std::int64_t heads, std::int64_t rotated, RotaryLayout layout,
                 bool is_filter) {
  return {Step::Kind::rearrange,
          formatted("rotary < {}{}{} {}", axis > 0 || is_filter ? formatted("{}/", axis) : "",
                    heads, rotated > 0 ? formatted(":{}", rotated) : "", name_of(layout))};
}

Step fused_step(std::size_t axis, const AttentionLayout& from, const AttentionLayout& to) {
  const auto groups_of = [](const AttentionLayout& model) {
    return model.qkv == QkvLayout::by_head ? model.key_heads : 1;
  };
  const std::int64_t keys = from.key_heads * from.head_size;
  Recut recut{{from.heads * from.head_size, keys, keys}, {0, 1, 2}, groups_of(from), groups_of(to)};
  recut.letters = "qkv";
  if (from.rotates() && to.rotates() && from.rotary != to.rotary) {
    const std::int64_t rotated = from.rotary_size < from.head_size ? from.rotary_size : 0;
    recut.steps = {{rotary_step(axis, from.heads, rotated, to.rotary)},
                   {rotary_step(axis, from.key_heads, rotated, to.rotary)}};
  }
  return recut_step(axis, recut);
}

std::vector<Edit> edits_of(std::string_view lines, std::string_view pattern,
                           std::string_view result) {
  std::vector<Edit> edits;
  for (const std::string_view line : split(lines, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    Edit& edit = edits.emplace_back(Edit{std::string(words[0])});
    for (const std::string_view word : std::span(words).subspan(1)) {
      std::string& argument = edit.arguments.emplace_back();
      for (const char& c : word)
        argument += c == '<' ? pattern : (c == '>' ? result : std::string_view(&c, 1));
    }
  }
  return edits;
}

Tensor with_steps(Tensor tensor, std::span<const Step> steps) {
  for (const auto& [kind, lines, numbers] : steps) {
    if (kind == Step::Kind::permute) {
      tensor = permute(tensor, AxisOrder(numbers.begin(), numbers.end()));
    } else if (kind == Step::Kind::reshape) {
      tensor = reshape(tensor, numbers);
    } else {
      const Checkpoint alone(std::vector<Entry>{{"x", tensor}});
      tensor = apply_edits(alone, edits_of(lines, "x", "x")).at("x").tensor;
    }
  }
  return tensor;
}

}  // namespace tensorgraft::matching
