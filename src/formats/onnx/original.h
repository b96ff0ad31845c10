#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/onnx/exporters.h"
#include "formats/rewriter.h"

namespace tensorgraft::onnx {

/// A model as it was opened.
class OriginalModel final : public Original {
 public:
  using Original::Original;

  std::vector<std::string> contents() const override { return {"the graph"}; }
  bool is_exported_graph() const override { return true; }
  std::string extension() const override { return ".onnx"; }
  /// All external values go into one file, `NAME.data`, so that the copy shares none with the
  /// model.
  WritePlan copy_with(std::span<const Entry* const> changed,
                      const Destination& destination) const override;

  SourcePtr file;
  std::unique_ptr<const Model> model;
  /// By the name of an entry.
  std::map<std::string, const Value*> values;
  std::vector<MergedWeight> merged;
  std::map<const TensorMessage*, SourceRange> external;
};

}  // namespace tensorgraft::onnx
