#pragma once

#include <string>
#include <vector>

#include "formats/onnx/model.h"
#include "tensorgraft/checkpoint.h"

// What exporters do to a model's weights, and how the graph still shows it.

namespace tensorgraft::onnx {

/// A weight that the exporter did not store, since another was equal to it.
struct MergedWeight {
  std::string name;
  /// The name of the stored one.
  std::string stored;
  /// The Identity node that gives it its name. Without one, `uses` are the inputs of nodes that
  /// name the stored weight in its place.
  const Node* identity = nullptr;
  std::vector<std::pair<const Node*, const Node::Input*>> uses{};
};

/// Marks the graph's own numbers, gives renamed weights the names that their modules had for them,
/// and marks those that are transposed or have a batch norm in them. Appends an implied entry for
/// each merged weight. The first entries are those of `values`, one for one.
std::vector<MergedWeight> describe_export(const Model& model, std::span<const Value* const> values,
                                          std::vector<Entry>& entries);

}  // namespace tensorgraft::onnx
