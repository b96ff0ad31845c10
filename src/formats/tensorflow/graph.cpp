#include "formats/tensorflow/graph.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/bytes.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/protobuf.h"
#include "formats/tensorflow/protos.h"
#include "io/cursor.h"

namespace tensorgraft::tensorflow {
namespace {

using protobuf::bytes_field;
using protobuf::integer_field;
using protobuf::repeated_field;

/// A larger node is a constant, such as a vocabulary.
constexpr std::uint64_t most_node_bytes = 256 << 10;
constexpr std::size_t most_upstream_nodes = 400;

// Field numbers of MetaGraphDef and GraphDef.
constexpr std::uint64_t graph_def_field = 2;
constexpr std::uint64_t node_def_field = 1;

/// Of a TensorProto whose elements are all one number.
std::optional<double> number_in(std::string_view tensor) {
  for (protobuf::Reader field(tensor); field.next();) {
    if (field.is(5) && field.bytes().size() == sizeof(float))
      return load<float>(field.bytes().data());
    if (field.is(6) && field.bytes().size() == sizeof(double))
      return load<double>(field.bytes().data());
    std::vector<std::int64_t> integers;
    if (field.is(7) || field.is(10)) field.append_integers(integers);
    if (integers.size() == 1) return static_cast<double>(integers[0]);
  }
  return std::nullopt;
}

DType dtype_in(std::string_view tensor) { return dtype_from_number(integer_field(tensor, 1)); }

/// Whether a TensorProto is a vector of integers or of strings.
bool is_list(std::string_view tensor) {
  const DType dtype = dtype_in(tensor);
  return (dtype == DType::int32 || dtype == DType::int64 || dtype == DType::string) &&
         repeated_field(bytes_field(tensor, 2), 2).size() == 1;
}

template <typename T>
std::vector<T> unpacked(std::string_view bytes) {
  std::vector<T> values;
  for (; bytes.size() >= sizeof(T); bytes.remove_prefix(sizeof(T)))
    values.push_back(load<T>(bytes.data()));
  return values;
}

void read_attribute(std::string_view key, std::string_view value, Graph::Node& node) {
  if (key == "_output_shapes") {
    for (const std::string_view shape : repeated_field(bytes_field(value, 1), 7)) {
      Shape& sizes = node.shapes.emplace_back();
      for (const std::string_view axis : repeated_field(shape, 2))
        sizes.push_back(integer_field(axis, 1));
    }
  }
  if (key == "value") {
    const std::string_view tensor = bytes_field(value, 8);
    node.number = number_in(tensor);
    if (is_list(tensor)) node.list = tensor;
  }
  if (key == "num_buckets" || key == "axis")
    node.number = static_cast<double>(integer_field(value, 3));
  if (key == "boundaries") node.boundaries = unpacked<float>(bytes_field(bytes_field(value, 1), 4));
  if (key == "transpose_a" || key == "adj_x") node.transposes_a = integer_field(value, 5) != 0;
  if (key == "transpose_b" || key == "adj_y") node.transposes_b = integer_field(value, 5) != 0;
  if (key == "multiply_linear_by_lr") node.multiplies_linear = integer_field(value, 5) != 0;
}

/// Gradients and savers are most of a graph.
bool is_left_out(std::string_view name) {
  return (contains(name, "_grad/") && contains(name, "gradients")) ||
         (without_serial(name.substr(0, name.find('/'))) == "save" && contains(name, "/"));
}

std::optional<double> constant_within(const Graph::Node* node, int depth) {
  if (node == nullptr || depth == 0) return std::nullopt;
  const std::string& op = node->op;
  if (op == "Const") return node->number;
  if (op == "Identity" || op == "Cast") return constant_within(node->input(0), depth - 1);
  const std::optional<double> b = constant_within(node->input(1), depth - 1);
  if (op == "Fill" || !b) return b;
  const std::optional<double> a = constant_within(node->input(0), depth - 1);
  if (!a) return std::nullopt;
  if (op == "Add" || op == "AddV2") return *a + *b;
  if (op == "Mul") return *a * *b;
  if (op == "RealDiv") return *a / *b;
  if (op == "Maximum") return std::max(*a, *b);
  return std::nullopt;
}

}  // namespace

const Shape& Graph::Output::shape() const {
  static const Shape unknown;
  return node != nullptr && index < node->shapes.size() ? node->shapes[index] : unknown;
}

Graph::Graph(const SourcePtr& meta_graph) {
  // An input may come later in the file.
  std::vector<std::vector<std::string>> input_names;
  const auto add_node = [&](std::string_view message) {
    protobuf::Reader first(message);
    if (first.next() && first.is(1) && is_left_out(first.bytes())) return;
    Node& node = nodes_.emplace_back();
    std::vector<std::string>& inputs = input_names.emplace_back();
    for (protobuf::Reader field(message); field.next();) {
      if (field.is(1)) node.name = field.bytes();
      if (field.is(2)) node.op = field.bytes();
      if (field.is(3) && !field.bytes().starts_with('^')) inputs.emplace_back(field.bytes());
      if (!field.is(5)) continue;
      std::array<std::string_view, 2> pair;
      for (protobuf::Reader part(field.bytes()); part.next();)
        pair[part.is(1) ? 0 : 1] = part.bytes();
      read_attribute(pair[0], pair[1], node);
    }
  };
  Cursor cursor({meta_graph, 0, meta_graph->size()});
  protobuf::for_each_field(cursor, meta_graph->size(), [&](const protobuf::Field& graph) {
    if (graph.number != graph_def_field) return;
    protobuf::for_each_field(cursor, graph, [&](const protobuf::Field& node) {
      if (node.number == node_def_field && node.size() <= most_node_bytes)
        add_node(cursor.take(node.size()));
    });
  });

  std::unordered_map<std::string_view, const Node*> by_name(nodes_.size());
  for (const Node& node : nodes_) by_name.emplace(node.name, &node);
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    for (const std::string_view name : input_names[i]) {
      const std::size_t colon = std::min(name.find(':'), name.size());
      const auto found = by_name.find(name.substr(0, colon));
      nodes_[i].inputs.push_back(
          {found != by_name.end() ? found->second : nullptr,
           colon < name.size() ? parse_unsigned(name.substr(colon + 1)).value_or(0) : 0});
    }
  }
}

std::optional<double> constant_of(const Graph::Node* node) { return constant_within(node, 8); }

std::vector<std::string> elements_of(const Graph::Node* node) {
  if (node != nullptr && node->op == "Cast") node = node->input(0);
  if (node == nullptr) return {};
  const std::string_view content = bytes_field(node->list, 4);
  std::vector<std::int64_t> integers;
  if (dtype_in(node->list) == DType::int64) integers = unpacked<std::int64_t>(content);
  if (dtype_in(node->list) == DType::int32)
    std::ranges::copy(unpacked<std::int32_t>(content), std::back_inserter(integers));
  std::vector<std::string> elements;
  for (protobuf::Reader field(node->list); field.next();) {
    if (field.is(7) || field.is(10)) field.append_integers(integers);
    if (field.is(8)) elements.emplace_back(field.bytes());
  }
  for (const std::int64_t integer : integers) elements.push_back(std::to_string(integer));
  return elements;
}

const Graph::Node* find_upstream(const Graph::Node* start,
                                 const std::function<bool(const Graph::Node&)>& is_wanted) {
  std::vector<const Graph::Node*> queue{start};
  std::unordered_set<const Graph::Node*> seen{start, nullptr};
  for (std::size_t next = 0; start != nullptr && next < std::min(queue.size(), most_upstream_nodes);
       ++next) {
    const Graph::Node& node = *queue[next];
    if (is_wanted(node)) return &node;
    if (node.op == "Shape" || node.op == "Size" || node.op == "ZerosLike") continue;
    for (const Graph::Output& input : node.inputs) {
      if (seen.insert(input.node).second) queue.push_back(input.node);
    }
  }
  return nullptr;
}

}  // namespace tensorgraft::tensorflow
