#include "formats/onnx/model.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/protobuf.h"
#include "formats/onnx/fields.h"
#include "io/framed_source.h"

namespace tensorgraft::onnx {
namespace {

using protobuf::Field;

constexpr int deepest_graph = 64;

/// Whether a field of a TensorProto holds the values itself.
bool holds_values(const Field& field) {
  using namespace tensor_field;
  constexpr auto numbers = std::to_array<std::uint64_t>(
      {float_data, int32_data, string_data, int64_data, raw_data, double_data, uint64_data});
  return std::ranges::count(numbers, field.number) > 0;
}

class ModelReader {
 public:
  ModelReader(Model& model, const SourcePtr& file)
      : model_(model), cursor_({file, 0, file->size()}) {}

  void read(Damage& damage) {
    bool has_graph = false;
    const std::uint64_t size = cursor_.source()->size();
    while (cursor_.remaining() > 0) {
      // A graph that the file cuts short may still have whole tensors.
      Field field = protobuf::read_field(cursor_, limits::tensor_bytes);
      if (field.end > size) {
        damage.expect_size(*cursor_.source(), field.end);
        damage.add(data_loss("truncated or damaged: it has {}, and should have at least {}. Copy "
                             "or download it again",
                             counted(size, "byte"), field.end)
                       .in_file(cursor_.source()->name()));
        field.end = size;
      }
      if (field.number == model_field::producer_name) model_.producer = text(field);
      if (field.number == model_field::graph) read_graph(nest_of(field, nullptr), 0, model_.values);
      if (field.number == model_field::functions) read_function(nest_of(field, nullptr));
      has_graph |= field.number == model_field::graph;
      cursor_.skip(field.end - cursor_.position());
    }
    if (!has_graph) throw data_loss("truncated or damaged: the ONNX model has no graph");
  }

 private:
  void each(const Field& message, const std::function<void(const Field&)>& visit) {
    protobuf::for_each_field(cursor_, message, [&](const Field& field) {
      // Even an empty node or name takes memory.
      if (field.wire == protobuf::delimited &&
          ++fields_ > limits::graph_fields + (cursor_.source()->outermost().size() / 8))
        throw limit_exceeded("its graph has far more parts than the size of the file explains");
      visit(field);
    });
  }

  std::string text(const Field& field) {
    text_bytes_ += std::min<std::uint64_t>(field.size(), limits::name_bytes);
    require_room_in_memory(*cursor_.source(), text_bytes_);
    return read_payload(cursor_, field, limits::name_bytes);
  }

  void add_sizes(const Field& field, Shape& shape) {
    if (field.wire == protobuf::varint) shape.push_back(static_cast<std::int64_t>(field.integer));
    while (cursor_.position() < field.end && shape.size() <= limits::rank)
      shape.push_back(static_cast<std::int64_t>(cursor_.varint()));
    if (shape.size() > limits::rank || cursor_.position() > field.end)
      throw data_loss("a shape is damaged, or has more than {} axes", limits::rank)
          .at_offset(field.start);
  }

  void add_metadata(const Field& pair, Metadata& metadata) {
    constexpr auto wanted =
        std::to_array<std::string_view>({"name_scopes", "rule_name", "folded_from", "kind"});
    std::string key;
    each(pair, [&](const Field& field) {
      if (field.size() > limits::name_bytes) return;
      if (field.number == pair_field::key) key = last_segment(text(field), '.');
      if (field.number == pair_field::value && is_among(key, wanted)) metadata[key] = text(field);
    });
  }

  const TensorMessage& read_tensor(const NestPtr& message) {
    TensorMessage& tensor = model_.tensors.emplace_back(TensorMessage{message});
    each(message->field, [&](const Field& field) {
      if (holds_values(field)) tensor.data = field;
      if (holds_values(field) || field.number == tensor_field::external_data ||
          field.number == tensor_field::data_location)
        tensor.values.add(field);
      if (field.number == tensor_field::dims) add_sizes(field, tensor.shape);
      if (field.number == tensor_field::data_type)
        tensor.type = static_cast<std::int64_t>(field.integer);
      if (field.number == tensor_field::name) tensor.name = text(field);
      if (field.number == tensor_field::data_location)
        tensor.is_external = field.integer == external_location;
      if (field.number == tensor_field::external_data) {
        const std::string pair = text(field);
        tensor.external[std::string(protobuf::bytes_field(pair, pair_field::key))] =
            protobuf::bytes_field(pair, pair_field::value);
      }
    });
    return tensor;
  }

  Value read_sparse(const NestPtr& message, const NestPtr& graph) {
    Value value{"", nullptr, graph};
    each(message->field, [&](const Field& field) {
      if (field.number == sparse_field::values)
        value.tensor = &read_tensor(nest_of(field, message));
      if (field.number == sparse_field::indices)
        value.indices = &read_tensor(nest_of(field, message));
      if (field.number == sparse_field::dims) add_sizes(field, value.dense_shape);
    });
    if (value.tensor == nullptr || value.indices == nullptr)
      throw data_loss("a sparse tensor lacks its values or its indices")
          .at_offset(message->field.start);
    value.name = value.tensor->name;
    return value;
  }

  /// Returns the tensor of an attribute that is called `value`.
  const TensorMessage* read_attribute(const NestPtr& message, int depth,
                                      std::vector<Value>& values) {
    std::string name;
    const TensorMessage* tensor = nullptr;
    each(message->field, [&](const Field& field) {
      if (field.number == attribute_field::name) name = text(field);
      if (field.number == attribute_field::t || field.number == attribute_field::tensors)
        tensor = &read_tensor(nest_of(field, message));
      if (field.number == attribute_field::g || field.number == attribute_field::graphs)
        read_graph(nest_of(field, message), depth + 1, values);
      if (field.number == attribute_field::sparse_tensor ||
          field.number == attribute_field::sparse_tensors)
        read_sparse(nest_of(field, message), nullptr);
    });
    return name == "value" ? tensor : nullptr;
  }

  Node read_node(const NestPtr& message, int depth, std::vector<Value>& values) {
    Node node{message};
    const TensorMessage* value = nullptr;
    each(message->field, [&](const Field& field) {
      if (field.number == node_field::input) node.inputs.push_back({text(field), field});
      if (field.number == node_field::output && node.output.empty()) node.output = text(field);
      if (field.number == node_field::name) node.name = text(field);
      if (field.number == node_field::op_type) node.op = text(field);
      if (field.number == node_field::metadata_props) add_metadata(field, node.metadata);
      if (field.number != node_field::attribute) return;
      if (const TensorMessage* own = read_attribute(nest_of(field, message), depth, values))
        value = own;
    });
    if (node.op == "Constant" && value != nullptr)
      values.push_back({node.output, value, message->outer, true});
    return node;
  }

  void read_value_info(const Field& message) {
    std::string name;
    Metadata metadata;
    each(message, [&](const Field& field) {
      if (field.number == value_info_field::name) name = text(field);
      if (field.number == value_info_field::metadata_props) add_metadata(field, metadata);
    });
    if (!metadata.empty()) model_.metadata.emplace(std::move(name), std::move(metadata));
  }

  void read_graph(const NestPtr& graph, int depth, std::vector<Value>& values) {
    if (depth > deepest_graph)
      throw limit_exceeded("its graphs are nested more than {} deep", deepest_graph);
    std::vector<Value> of_nodes;
    each(graph->field, [&](const Field& field) {
      if (field.number == graph_field::node)
        model_.nodes.push_back(read_node(nest_of(field, graph), depth, of_nodes));
      if (field.number == graph_field::value_info) read_value_info(field);
      if (field.number == graph_field::sparse_initializer)
        values.push_back(read_sparse(nest_of(field, graph), graph));
      if (field.number != graph_field::initializer) return;
      const TensorMessage& tensor = read_tensor(nest_of(field, graph));
      values.push_back({tensor.name, &tensor, graph});
    });
    std::ranges::move(of_nodes, std::back_inserter(values));
  }

  /// A function's tensors are no weights, but a copy must keep those that are external.
  void read_function(const NestPtr& function) {
    std::vector<Value> ignored;
    each(function->field, [&](const Field& field) {
      if (field.number == function_field::node) read_node(nest_of(field, function), 0, ignored);
    });
  }

  Model& model_;
  Cursor cursor_;
  std::uint64_t fields_ = 0;
  std::uint64_t text_bytes_ = 0;
};

}  // namespace

Model::Model(const SourcePtr& file, Damage& damage) {
  try {
    ModelReader(*this, file).read(damage);
  } catch (Error& error) {
    if (!is_damage(error) || values.empty()) throw;
    damage.add(error.in_file(file->name()));
  }
}

/// After a small IR version come the words that name the producer, and then the graph. Core ML
/// starts alike, but with a message where those words are.
bool starts_model(const std::string& head) {
  constexpr std::uint64_t newest_version = 31;
  try {
    Cursor cursor(memory_range("", head));
    const Field version = protobuf::read_field(cursor, head.size());
    if (version.number != model_field::ir_version || version.integer == 0 ||
        version.integer > newest_version)
      return false;
    for (;;) {
      const Field field = protobuf::read_field(cursor, limits::tensor_bytes);
      if (field.number < model_field::producer_name || field.number > model_field::opset_import ||
          (field.wire == protobuf::delimited) == (field.number == model_field::model_version))
        return false;
      if (field.number >= model_field::doc_string) return true;
      const std::string_view words = cursor.take(field.size());
      if (printable(words) != words) return false;
    }
  } catch (const Error&) {
    return false;
  }
}

}  // namespace tensorgraft::onnx
