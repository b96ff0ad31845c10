#include "formats/torch/dcp/flatten.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

bool is_mapping(Value value) { return is_plain_dict(value) || value.name() == "defaultdict"; }

bool refers_to_storage(Value root) {
  std::unordered_set<const void*> seen;
  for (std::vector<Value> open{root}; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    if (value.is(Type::persistent)) return true;
    if (value.has_items() && seen.insert(value.identity()).second)
      open.insert(open.end(), value.items().begin(), value.items().end());
  }
  return false;
}

class Traversal {
 public:
  Traversal(const Checkpoint& checkpoint, pickle::Document& document)
      : checkpoint_(checkpoint), document_(document), steps_left_(most_steps_in(document)) {
    for (const Entry& entry : checkpoint.entries()) {
      std::string_view node = entry.name;
      while (!node.empty()) above_tensors_.insert(node = parent_of(node, separator));
    }
  }

  void add_items(Value container, const std::string& name) {
    const bool is_list = container.is_sequence();
    const Value items = is_list ? container : container.mapping().value_or(Value());
    const std::size_t step = is_list ? 1 : 2;
    for (std::size_t i = step - 1; items.has_items() && i < items.items().size(); i += step) {
      const std::string key = key_text(items, i);
      path_.push_back(is_list ? Value::of_integer(static_cast<std::int64_t>(i))
                              : document_.text(key));
      add(items[i], child_of(name, key, separator));
      path_.pop_back();
    }
  }

  Flattened result;
  std::vector<std::string> left_out;

 private:
  void step(std::size_t depth) {
    if (steps_left_-- == 0 || depth > limits::nesting)
      throw limit_exceeded("the pickle is nested too deeply, or refers to itself too often");
  }

  /// torch stores a list as one value unless it leads to a dict or a tensor.
  bool leads_to_dict(Value value, std::size_t depth) {
    step(depth);
    return is_mapping(value) ||
           (value.is(Type::list) && std::ranges::any_of(value.items(), [&](Value item) {
              return item.has_items() && leads_to_dict(item, depth + 1);
            }));
  }

  void add(Value value, const std::string& name) {
    step(path_.size());
    const bool is_tensor = checkpoint_.find(name) != nullptr;
    const bool has_parts = value.is_sequence() || value.mapping().has_value();
    if (!is_tensor &&
        (leads_to_dict(value, path_.size()) || (has_parts && above_tensors_.contains(name))))
      return add_items(value, name);
    // A tensor that has no name is within something else, such as a set.
    if (!is_tensor && (refers_to_storage(value) || !names_.insert(name).second))
      return left_out.push_back(name);
    result.nesting.add_path(document_.node(Type::tuple, path_));
    if (!is_tensor) result.values.emplace_back(name, Pickled{pickle::serialize(value)});
  }

  const Checkpoint& checkpoint_;
  pickle::Document& document_;
  std::uint64_t steps_left_;
  std::unordered_set<std::string_view> above_tensors_;
  std::set<std::string> names_;
  std::vector<Value> path_;
};

}  // namespace

Flattened flatten(const Checkpoint& checkpoint, const TorchExtras& extras, bool weights_only,
                  WritePlan& plan) {
  Builder builder(&extras, weights_only);
  const Value root = object_tree_of(checkpoint, builder);
  Traversal traversal(checkpoint, builder.document());
  traversal.add_items(root, "");
  plan.carries_extras = true;
  plan.left_out = UnreadValues(std::move(traversal.left_out)).contents();
  if (extras.tree().modules > 0) plan.left_out.push_back(extras.module_code());
  if (weights_only) std::ranges::move(builder.notes(), std::back_inserter(plan.notes));
  return std::move(traversal.result);
}

}  // namespace tensorgraft::torch
