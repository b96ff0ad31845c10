#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/extras.h"
#include "formats/torch/builder.h"
#include "formats/torch/dcp/chunk.h"

namespace tensorgraft::torch {

/// How the ranks cut one tensor.
struct Chunking {
  Shape shape;
  /// A rank that had none of it may have saved an empty one.
  std::vector<Box> chunks{};
};

/// By the names that the tensors had before any edit.
using ChunkLayout = std::map<std::string, Chunking, std::less<>>;

/// What a distributed checkpoint has besides tensors: values such as a step or `param_groups`, and
/// the nesting that its flat names came from. All go by their names after the edits.
class DistributedExtras final : public Extras {
 public:
  struct StoredValue {
    std::string name;
    StoredItem item;
  };

  /// Notes the containers on the way to one name. `path` is a tuple of keys and indices.
  void add_path(pickle::Value path);

  /// The nested state dict that was saved, with `entries` as its tensors. The result refers to
  /// `values`.
  pickle::Value assemble(std::span<const Entry> entries, Builder& builder,
                         ValueReader& values) const;

  /// The deepest container whose name starts `name`. Empty for the root.
  std::string_view container_of(std::string_view name) const;
  /// The inverse of add_path().
  pickle::Value path_of(std::string_view name, pickle::Document& document) const;

  std::vector<std::string> contents() const override;
  std::string weights_node() const override { return node_of_weights; }
  std::optional<TrainingState> training_state(const Checkpoint& /*checkpoint*/) const override {
    return std::nullopt;
  }
  ExtrasPtr with_progress_of(const Checkpoint& source, const Checkpoint& own,
                             std::vector<std::string>& taken) const override;
  ExtrasPtr rooted(std::span<const Entry> entries, std::string_view node) const override;
  ExtrasPtr moved(std::span<const Entry> entries, std::string_view from,
                  std::string_view to) const override;
  ExtrasPtr without_optimizer() const override;
  ExtrasPtr kept(std::span<const Entry> entries, std::span<const std::string> globs,
                 std::set<std::string>& matched) const override;

  std::vector<StoredValue> stored_values;
  std::string node_of_weights;
  std::shared_ptr<const ChunkLayout> layout = std::make_shared<ChunkLayout>();

 private:
  using Renaming = std::function<std::optional<std::string>(const std::string&)>;
  /// Leaves out what `rename` gives no name.
  std::shared_ptr<DistributedExtras> renamed(const Renaming& rename) const;

  /// By their names: whether each is a list, and not a dict.
  std::map<std::string, bool, std::less<>> containers_;
};

}  // namespace tensorgraft::torch
