// The edits that make several tensors of one, or one of several.

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/attention.h"
#include "checkpoint/lineage.h"
#include "edit/rearrange.h"
#include "edit/verbs.h"

namespace tensorgraft::edits {
namespace {

/// An axis longer than this holds values, not layers or experts.
constexpr std::int64_t most_parts = 1 << 20;

bool is_list(const PatternToken& token) { return token.kind == PatternToken::Kind::list; }

/// `AXIS[/GROUPS]`. With groups, the whole holds a share of each part, then the next share of each,
/// and so on.
class JoinedAxis {
 public:
  JoinedAxis(std::string_view text, std::size_t rank) {
    const std::size_t slash = text.find('/');
    index_ = parse_axis(text.substr(0, slash), rank);
    if (slash != std::string_view::npos) groups_ = parse_count(text.substr(slash + 1), "groups");
  }

  std::size_t index() const { return index_; }

  /// `start` and `size` are as if the parts lay one after another.
  Entry part_of(const Entry& whole, std::int64_t start, std::int64_t size) const {
    if (groups_ == 1) return slice_along(whole, index_, start, size);
    if (size % groups_ != 0)
      throw invalid_argument("a part of size {} does not divide into {} groups", size, groups_);
    return flat(slice_along(grouped(whole), index_ + 1, start / groups_, size / groups_));
  }

  Entry join(std::span<const Entry> parts) const {
    // This also checks the shapes, as the user knows them.
    Entry in_order = concatenate(parts, index_);
    if (groups_ == 1) return in_order;
    std::vector<Entry> shares;
    for (const Entry& part : parts) shares.push_back(grouped(part));
    return flat(concatenate(shares, index_ + 1));
  }

 private:
  Entry grouped(const Entry& entry) const {
    return tensorgraft::reshape(entry, in_groups(entry.tensor.shape(), index_, groups_, "groups"));
  }

  Entry flat(const Entry& entry) const {
    Shape shape = entry.tensor.shape();
    shape[index_ + 1] *= groups_;
    shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(index_));
    return tensorgraft::reshape(entry, shape);
  }

  std::size_t index_;
  std::int64_t groups_ = 1;
};

/// For split and unstack. `count` tells how many parts a tensor has.
std::vector<Rearrangement> one_to_many(const Editor& editor, Pattern& pattern,
                                       const Template& result,
                                       const std::function<std::int64_t(const Tensor&)>& count) {
  std::vector<Rearrangement> all;
  for (const std::size_t position : matched_entries(editor, pattern)) {
    const Entry& entry = editor.entries()[position];
    pattern.matches(entry.name);
    all.push_back({{position}, {}});
    within_tensor(entry.name, [&] {
      require_no_scales(entry.tensor);
      for (std::int64_t part = 0, parts = count(entry.tensor); part < parts; ++part)
        all.back().outputs.push_back(result.name(part));
    });
  }
  return all;
}

/// For concat and stack: the inputs of each new name, in the order of their parts. A gap in their
/// numbers is an error, unless `gaps` is there to take it: by new name, the first missing part.
std::vector<Rearrangement> many_to_one(const EditCall& call,
                                       std::map<std::string, std::string>* gaps = nullptr) {
  const std::span<const Entry> entries = call.editor.entries();
  Pattern pattern(call.arguments[0]);
  const Template result(call.arguments[2], pattern, Template::Kind::parts_in_pattern);
  std::vector<Rearrangement> all;
  std::vector<std::int64_t> part_of(entries.size());
  std::unordered_map<std::string, std::size_t> by_name;
  for (const std::size_t position : matched_entries(call.editor, pattern)) {
    pattern.matches(entries[position].name);
    part_of[position] = result.matched_part();
    const auto [known, is_new] = by_name.emplace(result.name(), all.size());
    if (is_new) all.push_back({{}, {known->first}});
    all[known->second].inputs.push_back(position);
  }

  const PatternToken& parts = result.parts();
  for (auto& [inputs, outputs] : all) {
    std::ranges::stable_sort(inputs, {}, [&](std::size_t input) { return part_of[input]; });
    const auto duplicate =
        std::ranges::adjacent_find(inputs, {}, [&](auto i) { return part_of[i]; });
    if (duplicate != inputs.end()) {
      throw invalid_argument("{} and {} would be the same part of {}",
                             in_quotes(entries[*duplicate].name),
                             in_quotes(entries[duplicate[1]].name), in_quotes(outputs[0]));
    }
    std::int64_t gap = 0;
    while (gap < std::ssize(inputs) && part_of[inputs[gap]] == gap) ++gap;
    if (gap == std::max(std::ssize(inputs), std::ssize(parts.items))) continue;
    pattern.matches(entries[inputs[0]].name);
    if (gaps != nullptr && !is_list(parts)) {
      gaps->emplace(outputs[0], result.name_of_part(gap));
      continue;
    }
    throw not_found("{} lacks its part {}", in_quotes(outputs[0]),
                    in_quotes(result.name_of_part(gap)))
        .with_hint(gap > 0 || is_list(parts)
                       ? ""
                       : formatted("If the parts start later, write {{{}:{}..}}", parts.text,
                                   parts.least + part_of[inputs[0]]));
  }
  return all;
}

/// A new axis after the packed one, or none left, would not hold the values that its shape says.
void require_unpacked_axis(const Tensor& tensor, std::size_t axis, std::size_t rank) {
  if (info(tensor.dtype()).kind != DTypeKind::opaque || axis + 1 < rank) return;
  throw invalid_argument("{} packs several values of the last axis together. Choose another axis",
                         name_of(tensor.dtype()));
}

/// For a split without groups of a layer that the model's type shows to need them.
std::optional<Concern> doubt_about_groups(const AttentionLayout& model, const Entry& fused,
                                          std::int64_t size) {
  if (model.qkv != QkvLayout::by_head || model.key_heads < 2 || is_reordered(fused) ||
      !contains(fused.origin.view(), "query_key_value") || model.head_size <= 0 ||
      size % model.head_size != 0 || (size / model.head_size - model.heads) / 2 != model.key_heads)
    return std::nullopt;
  return Concern{
      {"setting",
       {},
       formatted("these are cut from layers that this type of model stores head by head. "
                 "Write the axis of the split as AXIS/{}",
                 model.key_heads)},
      {},
      "the parts lie one after another"};
}

}  // namespace

void copy(const EditCall& call) {
  Pattern pattern(call.arguments[0]);
  const Template result(call.arguments[1], pattern, Template::Kind::one_to_one);
  // A copy may take a tied name that is not stored, as when an output layer is untied.
  if (std::ranges::any_of(call.editor.entries(), &Entry::implied)) {
    std::unordered_set<std::string> names;
    for (const Entry& entry : call.editor.entries()) {
      if (pattern.matches(entry.name)) names.insert(result.name());
    }
    call.editor.drop([&](const Entry& entry) {
      return entry.implied && names.contains(entry.name) && !pattern.matches(entry.name);
    });
  }
  std::vector<Rearrangement> all;
  for (const std::size_t position : matched_entries(call.editor, pattern)) {
    const std::string& name = call.editor.entries()[position].name;
    pattern.matches(name);
    all.push_back({{position}, {name, result.name()}});
  }
  rearrange(
      call.editor, all,
      [](std::span<const Entry> inputs, const Entry& /*leader*/) {
        return std::vector<Entry>(2, inputs[0]);
      },
      Rows::as_stored);
}

void split(const EditCall& call) {
  Pattern pattern(call.arguments[0]);
  const Template result(call.arguments[2], pattern, Template::Kind::parts_in_template);
  const PatternToken& list = result.parts();
  if (!is_list(list)) throw invalid_argument("name the parts with a list, such as {{q,k,v}}");
  const std::int64_t count = std::ssize(list.items);
  const auto all = one_to_many(call.editor, pattern, result, [&](const Tensor&) { return count; });
  const AttentionLayout model(call.editor.traits().settings.get());
  const bool may_lack_groups = count == 3 && !contains(call.arguments[1], "/");
  rearrange(call.editor, all, [&](std::span<const Entry> inputs, const Entry& /*leader*/) {
    const Shape& shape = inputs[0].tensor.shape();
    const JoinedAxis along(call.arguments[1], shape.size());
    const std::size_t axis = along.index();
    if (const auto doubt = doubt_about_groups(model, inputs[0], shape[axis]);
        doubt && may_lack_groups)
      call.editor.concerns().raise(*doubt, inputs[0].name);
    std::vector<Entry> parts;
    std::int64_t start = 0;
    for (const std::int64_t size :
         list.sizes.empty() ? Shape(count, shape[axis] / count) : list.sizes) {
      if (size > shape[axis] - start) break;
      parts.push_back(along.part_of(inputs[0], start, size));
      start += size;
    }
    if (start == shape[axis] && std::ssize(parts) == count) return parts;
    if (!list.sizes.empty()) {
      throw invalid_argument("the sizes do not add up to the {} of axis {} of shape {}",
                             shape[axis], axis, to_string(shape));
    }
    throw invalid_argument(
        "axis {} of shape {} does not divide into {} equal parts. Give their sizes, as in "
        "{{q=4096,k=1024,v=1024}}",
        axis, to_string(shape), count);
  });
}

void unstack(const EditCall& call) {
  Pattern pattern(call.arguments[0]);
  const Template result(call.arguments[2], pattern, Template::Kind::parts_in_template);
  const PatternToken& list = result.parts();
  if (!list.sizes.empty()) throw invalid_argument("sizes in a list are for split");
  const auto all = one_to_many(call.editor, pattern, result, [&](const Tensor& tensor) {
    const Shape& shape = tensor.shape();
    const std::size_t axis = parse_axis(call.arguments[1], shape.size());
    require_unpacked_axis(tensor, axis, shape.size());
    if (is_list(list) && shape[axis] != std::ssize(list.items)) {
      throw invalid_argument("the list has {}, but axis {} of shape {} has {}",
                             counted(list.items.size(), "item"), axis, to_string(shape),
                             shape[axis]);
    }
    if (shape[axis] == 0 || shape[axis] > most_parts) {
      throw invalid_argument("axis {} of shape {} would give {}", axis, to_string(shape),
                             counted(shape[axis], "tensor"));
    }
    return shape[axis];
  });
  rearrange(call.editor, all, [&](std::span<const Entry> inputs, const Entry& /*leader*/) {
    Shape shape = inputs[0].tensor.shape();
    const std::size_t axis = parse_axis(call.arguments[1], shape.size());
    shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
    std::vector<Entry> parts;
    for (std::int64_t i = 0; i < inputs[0].tensor.shape()[axis]; ++i) {
      parts.push_back(tensorgraft::reshape(slice_along(inputs[0], axis, i, 1), shape));
    }
    return parts;
  });
}

void concat(const EditCall& call) {
  std::map<std::string, std::string> gaps;
  rearrange(call.editor, many_to_one(call, &gaps),
            [&](std::span<const Entry> inputs, const Entry&) {
              for (const Entry& input : inputs) require_no_scales(input.tensor);
              const JoinedAxis along(call.arguments[1], inputs[0].tensor.shape().size());
              return std::vector<Entry>{along.join(inputs)};
            });
  if (gaps.empty()) return;
  const Concern concern{{"gap",
                         {},
                         formatted("a number is missing among the parts of these, as in {}",
                                   in_quotes(gaps.begin()->second))},
                        {},
                        "the model has no such part"};
  for (const auto& [name, part] : gaps) call.editor.concerns().raise(concern, name);
}

void stack(const EditCall& call) {
  rearrange(call.editor, many_to_one(call), [&](std::span<const Entry> inputs, const Entry&) {
    Shape shape = inputs[0].tensor.shape();
    const std::size_t axis = parse_axis(call.arguments[1], shape.size() + 1);
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
    std::vector<Entry> parts;
    for (const Entry& input : inputs) {
      require_no_scales(input.tensor);
      require_unpacked_axis(input.tensor, axis, shape.size());
      if (input.tensor.shape() != inputs[0].tensor.shape()) {
        throw invalid_argument("shapes {} and {} cannot be stacked",
                               to_string(inputs[0].tensor.shape()),
                               to_string(input.tensor.shape()));
      }
      parts.push_back(tensorgraft::reshape(input, shape));
    }
    return std::vector<Entry>{concatenate(parts, axis)};
  });
}

}  // namespace tensorgraft::edits
