// Which features a TensorFlow 1 graph concatenates, and which weights read them.

#include <algorithm>
#include <array>
#include <map>

#include "base/disjoint_sets.h"
#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "formats/tensorflow/graph_index.h"

namespace tensorgraft::tensorflow {
namespace {

using Op = Graph::Node;
using Parts = std::span<const Graph::Output>;

constexpr std::size_t most_features = 10'000;
constexpr int deepest_nesting = 64;

constexpr auto product_ops =
    std::to_array<std::string_view>({"MatMul", "BatchMatMul", "BatchMatMulV2", "Conv2D"});

/// Whether index `i` of the result's last axis comes from index `i` of each input that is as wide.
bool keeps_last_axis(std::string_view op) {
  static const std::vector<std::string_view> ops = split(
      "Abs Add AddN AddV2 AssignSub AssignSubVariableOp BiasAdd Elu Erf Exp ExpandDims "
      "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 If LeakyRelu Log Log1p Max Maximum Mean "
      "Merge Minimum Mul Neg Pack Pow RealDiv Relu Relu6 Reshape Rsqrt Select SelectV2 Selu "
      "Sigmoid Softplus Sqrt Square SquaredDifference Squeeze StatelessIf StopGradient Sub Sum "
      "Tanh",
      ' ');
  return is_among(op, ops) || is_passing_op(op);
}

/// A concatenation's last input is its axis.
Parts parts_of(const Op& node) {
  return Parts(node.inputs)
      .first(node.inputs.size() - (node.op == "Pack" || node.inputs.empty() ? 0 : 1));
}

/// Whether a ConcatV2 or a Pack joins its parts along the axis that lies `back` before the last.
bool joins_along(const Op& node, std::size_t back) {
  const Shape& shape = Graph::Output{&node}.shape();
  if (shape.size() <= back || node.inputs.empty() || (node.op != "ConcatV2" && node.op != "Pack"))
    return false;
  const std::optional<double> axis =
      node.op == "Pack" ? node.number.value_or(0) : constant_of(node.inputs.back().node);
  return axis == -1.0 - static_cast<double>(back) ||
         axis == static_cast<double>(shape.size() - 1 - back);
}

/// The inputs that lie one after another on the last axis of a node's result.
struct Join {
  const Op* node;
  std::vector<std::pair<Graph::Output, std::int64_t>> parts_and_widths{};
};

/// A stack of features that is then flattened is a concatenation too.
std::optional<Join> join_at(const Op& node) {
  const Op* joining = &node;
  const bool flattens = node.op == "Reshape";
  if (flattens) {
    const Shape& stacked = node.inputs.empty() ? Shape() : node.inputs[0].shape();
    if (stacked.size() != Graph::Output{&node}.shape().size() + 1) return std::nullopt;
    joining = find_upstream(node.input(0), [&](const Op& one) {
      return Graph::Output{&one}.shape() == stacked &&
             (one.op == "Pack" || !keeps_last_axis(one.op));
    });
  }
  if (joining == nullptr || !joins_along(*joining, flattens ? 1 : 0)) return std::nullopt;
  Join join{&node};
  std::int64_t left = Graph::Output{&node}.width();
  for (const Graph::Output& part : parts_of(*joining)) {
    const Shape& shape = part.shape();
    std::int64_t width = joining->op == "Pack" && !flattens ? 1 : part.width();
    if (flattens && joining->op == "ConcatV2") {
      const std::int64_t rows = shape.size() > 1 ? shape[shape.size() - 2] : -1;
      width = width > 0 && rows > 0 && rows <= left / width ? rows * width : -1;
    }
    if (width <= 0 || width > left) return std::nullopt;
    left -= width;
    join.parts_and_widths.emplace_back(part, width);
  }
  return left == 0 ? std::optional(join) : std::nullopt;
}

/// Finds the axes, of values and of variables, whose indices stand for the same things. Where one
/// of them is made by a concatenation, all have its features.
class FeatureFinder {
 public:
  FeatureFinder(const Graph& graph, const GraphIndex& index) : index_(index) {
    std::vector<Join> joins;
    for (const Op& node : graph.nodes()) {
      const std::int64_t width = Graph::Output{&node}.width();
      if (width <= 0 || index_.variable_at(&node) != nullptr) continue;
      if (is_among(node.op, product_ops)) join_product(node);
      std::optional<Join> found = join_at(node);
      if (found) joins.push_back(std::move(*found));
      if (found || !keeps_last_axis(node.op)) continue;
      for (const Graph::Output& input : node.inputs) {
        if (input.width() == width || is_variable_of_width(input, width))
          sets_.join(dimension_of({&node}), dimension_of(input));
      }
    }
    for (Join& found : joins)
      joins_.emplace(sets_.root_of(dimension_of({found.node})), std::move(found));
  }

  void describe() {
    for (const auto& [entry, axis] : variable_axes_) {
      const auto found = joins_.find(sets_.root_of(number_of(entry, axis)));
      if (found == joins_.end() || axis_of(*entry, axis).has_ids()) continue;
      const auto [known, is_new] = features_.try_emplace(found->second.node);
      if (is_new) add_features(found->second, deepest_nesting, known->second);
      const std::int64_t width = Graph::Output{found->second.node}.width();
      if (known->second.size() < most_features && entry->tensor.shape()[axis] == width)
        set_axis(*entry, axis, {Axis::Kind::features, 0, known->second});
    }
  }

 private:
  /// A resource variable's handle has no shape in the graph.
  bool is_variable_of_width(const Graph::Output& output, std::int64_t width) const {
    const Entry* entry = index_.variable_at(output.node);
    return entry != nullptr && entry->tensor.shape() == Shape{width};
  }

  void join_product(const Op& node) {
    Entry* kernel = index_.variable_at(node.input(1));
    if (kernel == nullptr || kernel->tensor.shape().size() < 2 || node.transposes_a) return;
    std::size_t outputs = kernel->tensor.shape().size() - 1;
    std::size_t inputs = outputs - 1;
    if (node.transposes_b) std::swap(inputs, outputs);
    if (node.input(0) != nullptr)
      sets_.join(dimension_of(node.inputs[0]), dimension_of(*kernel, inputs));
    sets_.join(dimension_of({&node}), dimension_of(*kernel, outputs));
  }

  std::size_t number_of(const void* owner, std::size_t index) {
    const auto [found, is_new] = numbers_.try_emplace({owner, index});
    if (is_new) found->second = sets_.add();
    return found->second;
  }

  std::size_t dimension_of(Entry& entry, std::size_t axis) {
    if (!numbers_.contains({&entry, axis})) variable_axes_.emplace_back(&entry, axis);
    return number_of(&entry, axis);
  }

  std::size_t dimension_of(const Graph::Output& output) {
    Entry* entry = index_.variable_at(output.node);
    if (entry != nullptr && !entry->tensor.shape().empty())
      return dimension_of(*entry, entry->tensor.shape().size() - 1);
    return number_of(output.node, keeps_last_axis(output.node->op) ? 0 : output.index);
  }

  void add_features(const Join& join, int depth, std::vector<Feature>& features) {
    std::map<std::size_t, int> uses;
    for (const auto& [part, width] : join.parts_and_widths)
      ++uses[sets_.root_of(dimension_of(part))];
    for (const auto& [part, width] : join.parts_and_widths) {
      if (features.size() >= most_features) return;
      const std::size_t dimension = sets_.root_of(dimension_of(part));
      const auto inner = width == part.width() ? joins_.find(dimension) : joins_.end();
      if (inner != joins_.end() && &inner->second != &join && depth > 0) {
        add_features(inner->second, depth - 1, features);
        continue;
      }
      const Entry* maker = index_.variable_at(find_upstream(part.node, [&](const Op& node) {
        const Entry* entry = index_.variable_at(&node);
        return entry != nullptr && entry->tensor.shape().size() > 1;
      }));
      if (maker == nullptr) {
        add_raw_features(*part.node, width, features);
        continue;
      }
      // Columns that share a table have one scope, with serial numbers.
      std::string name = input_name_of(part.node);
      if (name.empty()) name = without_serial(feature_column_of(part.node->name).name);
      features.push_back(
          {name, maker->name, width, maker->tensor.shape().back() == width, uses[dimension] > 1});
    }
  }

  /// An indicator has a feature for each of its tokens or intervals.
  void add_raw_features(const Op& part, std::int64_t width, std::vector<Feature>& features) const {
    const std::string_view column = feature_column_of(part.name).name;
    const std::string name = column.empty() ? input_name_of(&part) : std::string(column);
    const Op* one_hot = find_upstream(&part, [&](const Op& node) {
      return node.op == "OneHot" && Graph::Output{&node}.width() == width;
    });
    const Axis ids = one_hot != nullptr ? index_.ids_at(one_hot->input(0), width) : Axis();
    if (ids.keys.empty()) {
      features.push_back(
          {name, "", width, one_hot != nullptr && GraphIndex::gives_plain_ids(one_hot)});
      return;
    }
    for (const std::string& key : ids.keys)
      features.push_back({formatted("{}:{}", name, key), "", 1});
    if (ids.unknown_buckets > 0) features.push_back({name, "", ids.unknown_buckets});
  }

  const GraphIndex& index_;
  /// The axes, as disjoint sets.
  std::map<std::pair<const void*, std::size_t>, std::size_t> numbers_;
  DisjointSets sets_;
  std::vector<std::pair<Entry*, std::size_t>> variable_axes_;
  /// By the root of their set.
  std::unordered_map<std::size_t, Join> joins_;
  std::unordered_map<const Op*, std::vector<Feature>> features_;
};

}  // namespace

void describe_features(const Graph& graph, const GraphIndex& index) {
  FeatureFinder(graph, index).describe();
}

}  // namespace tensorgraft::tensorflow
