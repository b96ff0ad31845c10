#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "edit/compute/functions.h"
#include "tensorgraft/error.h"

namespace tensorgraft {

/// The text of a `compute` edit's expression, parsed. docs/reference/computing.md has the syntax.
/// Each error is an invalid_argument that gives its position in the text.
class Formula {
 public:
  explicit Formula(std::string text);

  /// What stands in square brackets, each once, from left to right.
  const std::vector<std::string>& patterns() const { return patterns_; }
  /// Whether it calls `zeros`, `ones` or `arange`.
  bool makes_tensors() const { return makes_tensors_; }

  /// `inputs` has a tensor for each of patterns(). The arithmetic has at least that precision.
  Expression bind(std::span<const Tensor> inputs, DType precision) const;

 private:
  class Parser;

  /// A number, a tensor, or a call of a function or an operator.
  struct Node {
    std::size_t position = 0;
    const FormulaFunction* function = nullptr;
    std::vector<Node> arguments{};
    double number = 0;
    std::optional<std::size_t> input{};
    int depth = 1;
  };

  Expression value_of(const Node& node, std::span<const Tensor> inputs, DType precision) const;
  Error error_at(std::size_t position, std::string_view cause) const;

  std::string text_;
  std::vector<std::string> patterns_;
  bool makes_tensors_ = false;
  Node root_;
};

}  // namespace tensorgraft
