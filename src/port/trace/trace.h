#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "match/model/model.h"
#include "port/trace/activation.h"

// What a framework tells us of a model that runs. Nothing here knows a framework.

namespace tensorgraft::porting {

/// An activation in the flow of data. Nodes go by their index, and parents come first.
struct Node {
  Activation activation;
  /// The nearest nodes from which it was computed.
  std::vector<std::size_t> parents;
  /// Equal for the views of one tensor.
  std::size_t origin;
};

/// One place where weights meet an activation.
struct Operation {
  enum class Kind : std::uint8_t { dense, convolution, lookup, norm, shift, recurrent, other };

  struct Operand {
    /// As in the model's checkpoint.
    std::string name;
    /// Empty where only the name can tell.
    std::optional<matching::Leaf> leaf;
    bool is_buffer;
  };

  Kind kind;
  /// The innermost module that is running.
  std::string module;
  std::vector<Operand> operands;
  matching::Orientation orientation;
  std::size_t input = 0;
  std::size_t output = 0;
  /// The last axes of the tensors of rank 4 or more that follow it. One may be the size of a head.
  Shape head_sizes{};
};

/// One call of a module.
struct Call {
  std::string name;
  /// The first activation that it takes, if any, and the first that it returns.
  std::optional<std::size_t> input;
  std::size_t output;
  /// The operations within it, as a range of indices.
  std::size_t first_operation;
  std::size_t end_operation;

  bool holds(std::size_t operation) const {
    return operation >= first_operation && operation < end_operation;
  }
  bool has_weights() const { return end_operation > first_operation; }
};

struct Trace {
  std::vector<Node> nodes;
  std::vector<Operation> operations;
  /// In the order in which they returned, so the model itself comes last.
  std::vector<Call> calls;
  std::vector<std::size_t> outputs;
  /// The dtype that rounds most, among the activations and the weights.
  DType coarsest = DType::float32;

  const Activation& at(std::size_t node) const { return nodes[node].activation; }
  /// For each node, how many different layers have run up to it.
  std::vector<std::size_t> depths() const;
  void note_dtype(DType dtype) {
    if (rounding_of(dtype) > rounding_of(coarsest)) coarsest = dtype;
  }
};

/// A live model, with its inputs. Input 0 is the user's, and the later ones are made from that.
class Runner {
 public:
  /// Called before each operation, whose nodes are not set. It may assign weights, which the
  /// operation then uses. False ends the run.
  using Observer = std::function<bool(const Operation& operation, const Activation& input)>;

  virtual ~Runner() = default;

  /// The weights as they were at first, whatever is assigned later.
  virtual Checkpoint weights() = 0;
  /// The names of those that training changes.
  virtual std::vector<std::string> parameters() = 0;
  virtual void assign(std::span<const Entry> weights) = 0;
  /// Takes back all that was assigned.
  virtual void reset() = 0;

  /// Whether such an input can be made.
  virtual bool has_input(std::size_t input) = 0;
  virtual Trace record(std::size_t input, bool with_calls) = 0;
  /// The outputs, or none if `observer` ended the run. It may be empty.
  virtual std::vector<Activation> run(std::size_t input, const Observer& observer) = 0;
};

}  // namespace tensorgraft::porting
