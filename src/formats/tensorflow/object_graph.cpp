#include "formats/tensorflow/object_graph.h"

#include "base/errors.h"
#include "checkpoint/naming.h"
#include "codec/protobuf.h"

namespace tensorgraft::tensorflow {
namespace {

using protobuf::bytes_field;

enum NodeField : std::uint8_t { child_field = 1, attribute_field, slot_field };
enum AttributeField : std::uint8_t { name_field = 1, key_field = 3 };

ObjectGraph::Attribute parse_attribute(std::string_view message) {
  ObjectGraph::Attribute attribute;
  for (protobuf::Reader field(message); field.next();) {
    if (field.is(name_field)) {
      attribute.name = field.bytes();
    } else if (field.is(key_field)) {
      attribute.key = field.bytes();
    } else {
      attribute.other += field.raw();
    }
  }
  return attribute;
}

ObjectGraph::Node parse_node(std::string_view message, std::size_t node_count) {
  const auto id = [&](std::string_view from, std::uint32_t number) {
    const auto value = static_cast<ObjectGraph::NodeId>(protobuf::integer_field(from, number));
    if (value >= node_count) throw data_loss("the object graph refers to a node that it lacks");
    return value;
  };
  ObjectGraph::Node node;
  for (protobuf::Reader field(message); field.next();) {
    if (field.is(child_field)) {
      node.children.emplace(bytes_field(field.bytes(), 2), id(field.bytes(), 1));
    } else if (field.is(attribute_field)) {
      node.attributes.push_back(parse_attribute(field.bytes()));
    } else if (field.is(slot_field)) {
      node.slots.push_back(
          {id(field.bytes(), 1), std::string(bytes_field(field.bytes(), 2)), id(field.bytes(), 3)});
    } else {
      node.other += field.raw();
    }
  }
  return node;
}

std::string serialize_node(const ObjectGraph::Node& node) {
  std::string message;
  protobuf::Writer writer(message);
  for (const auto& [name, child] : node.children) {
    protobuf::Writer edge(writer, child_field);
    edge.add_uint64(1, child);
    edge.add_string(2, name);
  }
  for (const ObjectGraph::Attribute& attribute : node.attributes) {
    std::string fields = attribute.other;
    protobuf::Writer(fields).add_string(name_field, attribute.name);
    protobuf::Writer(fields).add_string(key_field, attribute.key);
    writer.add_message(attribute_field, fields);
  }
  for (const ObjectGraph::Slot& slot : node.slots) {
    protobuf::Writer reference(writer, slot_field);
    reference.add_uint64(1, slot.variable);
    reference.add_string(2, slot.name);
    reference.add_uint64(3, slot.node);
  }
  return message + node.other;
}

}  // namespace

ObjectGraph ObjectGraph::parse(std::string_view message) {
  const std::vector<std::string_view> stored = protobuf::repeated_field(message, 1);
  ObjectGraph graph;
  if (!stored.empty()) graph.nodes.clear();
  for (const std::string_view node : stored) graph.nodes.push_back(parse_node(node, stored.size()));
  return graph;
}

std::string ObjectGraph::serialize() const {
  std::string message;
  protobuf::Writer writer(message);
  for (const Node& node : nodes) writer.add_message(1, serialize_node(node));
  return message;
}

std::optional<ObjectGraph> object_graph_in(std::span<const Entry> entries) {
  for (const Entry& entry : entries) {
    const Tensor& tensor = entry.tensor;
    if (entry.name == object_graph_name && tensor.dtype() == DType::string &&
        tensor.elements() == 1)
      return ObjectGraph::parse(tensor.read_strings().front());
  }
  return std::nullopt;
}

}  // namespace tensorgraft::tensorflow
