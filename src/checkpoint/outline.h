#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// The first number in a name, as a layer of a stack: `model.layers.` and 3.
struct LayerNumber {
  /// Empty when no segment but the last is a number.
  static std::optional<LayerNumber> in(std::string_view name);

  std::string_view stack;
  std::int64_t number;
  /// What follows the number and its dot.
  std::string_view rest;
};

/// What a config says of a model's tensors, taken from the tensors. A writer compares the outline
/// of its entries with that of the folder as it was opened, and changes the config to match.
struct Outline {
  explicit Outline(std::span<const Entry> entries);

  struct Layer {
    /// Equal for layers whose tensors have the same names.
    std::uint64_t names = 0;
    /// The hashes of its modules, such as `mlp.up_proj`, and of the numbered blocks within it, such
    /// as `experts.7`. Both are sorted.
    std::vector<std::uint64_t> modules{};
    std::vector<std::uint64_t> blocks{};

    void add(const LayerNumber& name);
  };

  /// The name of the file or the index that the weights were read from.
  std::string weights;
  /// The floating dtype that most of the weights' elements have.
  std::optional<DType> dtype;
  /// By stack, and then by number.
  std::map<std::string, std::map<std::int64_t, Layer>, std::less<>> layers;
  /// Whether the output layer is the table of tokens, and whether it is a tensor of its own.
  bool ties_tokens = false;
  bool has_own_head = false;
  /// Whether any tensor but the output layer has a row for each token.
  bool has_token_table = false;
  /// The shape of each table of positions, by its name.
  std::map<std::string, Shape, std::less<>> position_tables;
  /// For a pipeline: each model in it, by the name of its subfolder, which starts its tensors'
  /// names.
  std::map<std::string, Traits> components;
};

}  // namespace tensorgraft
