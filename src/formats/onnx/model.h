#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/message_patches.h"
#include "io/damage.h"

namespace tensorgraft::onnx {

/// A TensorProto, without its values.
struct TensorMessage {
  NestPtr message;
  std::string name{};
  Shape shape{};
  std::int64_t type = 0;
  /// The fields that hold its values, or that point to external data.
  ValueFields values{};
  /// The last field that holds values itself.
  protobuf::Field data{};
  bool is_external = false;
  /// `location`, and perhaps `offset` and `length`.
  std::map<std::string, std::string> external{};
};

/// A tensor that the graph uses under a name.
struct Value {
  std::string name;
  const TensorMessage* tensor;
  /// The graph that defines it.
  NestPtr graph;
  bool is_constant_node = false;
  /// Set for a sparse one.
  const TensorMessage* indices = nullptr;
  Shape dense_shape{};
};

/// The keys of torch's exporter that tell of weights, without their `pkg.` paths.
using Metadata = std::map<std::string, std::string, std::less<>>;

struct Node {
  struct Input {
    std::string name;
    protobuf::Field field;
  };

  NestPtr message;
  std::string name{};
  std::string op{};
  std::vector<Input> inputs{};
  /// Its first output.
  std::string output{};
  Metadata metadata{};
};

/// All of a file but the values of its tensors. It points into itself.
struct Model {
  /// Records in `damage` a fault after which some values are still known.
  Model(const SourcePtr& file, Damage& damage);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  std::string producer;
  /// Every one in the file, even in a function.
  std::deque<TensorMessage> tensors;
  /// A graph's initializers, and then what its nodes hold.
  std::vector<Value> values;
  /// Those of the main graph and of its subgraphs.
  std::vector<Node> nodes;
  /// By the name of a value.
  std::map<std::string, Metadata, std::less<>> metadata;
};

/// Whether a file's first bytes are those of a ModelProto, which has no magic number.
bool starts_model(const std::string& head);

}  // namespace tensorgraft::onnx
