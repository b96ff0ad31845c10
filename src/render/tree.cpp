#include <algorithm>
#include <limits>
#include <map>

#include "base/box.h"
#include "base/columns.h"
#include "base/format.h"
#include "base/json_writer.h"
#include "base/names.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/lookup.h"
#include "render/totals.h"
#include "tensorgraft/inspect.h"

namespace tensorgraft {
namespace {

struct NaturalLess {
  bool operator()(std::string_view a, std::string_view b) const { return natural_less(a, b); }
};

struct Node {
  /// A name may be both a tensor and a node.
  const Entry* entry = nullptr;
  std::map<std::string_view, Node, NaturalLess> children;
  Totals totals;
};

Node tree_of(const Checkpoint& checkpoint) {
  Node root;
  for (const Entry& entry : checkpoint.entries()) {
    const Totals own = Totals::of(entry, repeats_a_tie(checkpoint, entry));
    Node* node = &root;
    node->totals += own;
    for (const std::string_view segment : split(entry.name, checkpoint.traits().separator)) {
      node = &node->children[segment];
      node->totals += own;
    }
    node->entry = &entry;
  }
  return root;
}

bool same_structure(const Node& a, const Node& b) {
  if (a.entry != nullptr && b.entry != nullptr) {
    const Tensor& x = a.entry->tensor;
    const Tensor& y = b.entry->tensor;
    if (x.dtype() != y.dtype() || x.shape() != y.shape() || a.entry->role != b.entry->role ||
        a.entry->tie != b.entry->tie || a.entry->partitions != b.entry->partitions) {
      return false;
    }
  } else if (a.entry != b.entry) {
    return false;
  }
  return std::ranges::equal(a.children, b.children, [](const auto& x, const auto& y) {
    return x.first == y.first && same_structure(x.second, y.second);
  });
}

/// One child, or a run of numbered children of equal structure.
struct Branch {
  std::string label;
  /// The first of the run.
  const Node* node;
  std::uint64_t repeats = 1;
  Totals totals;
};

bool is_next_number(std::string_view previous, std::string_view name) {
  const auto [previous_stem, previous_digits] = split_trailing_number(previous);
  const auto [stem, digits] = split_trailing_number(name);
  const std::optional<std::uint64_t> before = parse_unsigned(previous_digits);
  return stem == previous_stem && before && parse_unsigned(digits) == *before + 1;
}

std::vector<Branch> branches_of(const Node& node, bool fold) {
  std::vector<Branch> branches;
  std::string_view first;
  std::string_view previous;
  for (const auto& [name, child] : node.children) {
    if (fold && is_next_number(previous, name) && same_structure(*branches.back().node, child)) {
      const auto [stem, start] = split_trailing_number(first);
      Branch& run = branches.back();
      run.label = formatted("{}{{{}..{}}}", stem, start, name.substr(stem.size()));
      run.totals += child.totals;
      ++run.repeats;
    } else {
      branches.push_back({std::string(first = name), &child, 1, child.totals});
    }
    previous = name;
  }
  return branches;
}

class Renderer {
 public:
  Renderer(const Checkpoint& checkpoint, const TreeOptions& options)
      : checkpoint_(checkpoint),
        fold_(options.fold),
        depth_(options.depth.value_or(std::numeric_limits<unsigned>::max())) {}

  std::string text(const Branch& root, bool colored) {
    add_row(printable(root.label), root);
    add_children(*root.node, "", 0);
    return columns_.render(colored);
  }

  void write(JsonWriter& json, const Branch& branch, unsigned depth) const {
    json.begin_object().key("name").string(branch.label).key("repeats").integer(branch.repeats);
    json.key("tensors").integer(branch.totals.tensors);
    json.key("parameters")
        .integer(branch.totals.parameters)
        .key("bytes")
        .integer(branch.totals.bytes);
    if (const Entry* entry = branch.node->entry) {
      json.key("dtype").string(name_of(entry->tensor.dtype()));
      json.key("shape").integers(entry->tensor.shape());
    }
    json.key("more").integer(depth == depth_ ? branch.node->children.size() : 0);
    json.key("children").begin_array();
    if (depth < depth_) {
      for (const Branch& child : branches_of(*branch.node, fold_)) write(json, child, depth + 1);
    }
    json.end().end();
  }

 private:
  void add_children(const Node& node, const std::string& indent, unsigned depth) {
    if (node.children.empty()) return;
    if (depth == depth_) {
      columns_.add({formatted("{}└── ... {} more", indent, node.children.size())});
      return;
    }
    const std::vector<Branch> branches = branches_of(node, fold_);
    for (const Branch& branch : branches) {
      const bool last = &branch == &branches.back();
      Branch row = branch;
      const unsigned row_depth = join_only_children(row, depth + 1);
      add_row(indent + (last ? "└── " : "├── ") + printable(row.label), row);
      add_children(*row.node, indent + (last ? "    " : "│   "), row_depth);
    }
  }

  /// Merges a chain of only children into one row, as in `a.b.c`. Returns the row's last depth.
  unsigned join_only_children(Branch& row, unsigned depth) const {
    for (; depth < depth_ && row.node->entry == nullptr; ++depth) {
      const std::vector<Branch> branches = branches_of(*row.node, fold_);
      if (branches.size() != 1) break;
      row.label += checkpoint_.traits().separator + branches[0].label;
      row.node = branches[0].node;
      row.repeats *= branches[0].repeats;
    }
    return depth;
  }

  void add_row(std::string label, const Branch& branch) {
    const Entry* entry = branch.node->entry;
    std::string kind;
    std::string remarks;
    if (entry != nullptr) {
      kind = formatted("{} {}", name_of(entry->tensor.dtype()), to_string(entry->tensor.shape()));
      remarks = remarks_on(checkpoint_, *entry);
    }
    if (branch.repeats > 1) {
      remarks += formatted("{}{} x {}", remarks.empty() ? "" : ", ", branch.repeats,
                           human_count(branch.node->totals.parameters));
    }
    const std::uint64_t count = branch.totals.parameters;
    columns_.add({std::move(label), kind, human_count(count) + (count == 1 ? " param " : " params"),
                  human_bytes(branch.totals.bytes), remarks});
  }

  const Checkpoint& checkpoint_;
  bool fold_;
  unsigned depth_;
  Columns columns_{{{}, {false, Color::dim}, {true}, {true}, {false, Color::yellow}}};
};

}  // namespace

std::string render_tree(const Checkpoint& checkpoint, Rendering rendering,
                        const TreeOptions& options) {
  const Node tree = tree_of(checkpoint);
  const Branch root{".", &tree, 1, tree.totals};
  Renderer renderer(checkpoint, options);
  if (rendering != Rendering::json)
    return renderer.text(root, rendering == Rendering::colored_text);
  JsonWriter json;
  renderer.write(json, root, 0);
  return json.finish();
}

}  // namespace tensorgraft
