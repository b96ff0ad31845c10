#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/extras.h"
#include "formats/reader.h"
#include "formats/tensorflow/object_graph.h"
#include "formats/writer.h"

namespace tensorgraft::tensorflow {

inline constexpr std::string_view format_name = "tf";
inline constexpr std::string_view index_suffix = ".index";
inline constexpr std::string_view data_suffix = ".data";
inline constexpr std::string_view meta_suffix = ".meta";

/// V2 bundles and V1 files.
FormatReader reader();
/// `.meta` graphs, as specs.
FormatReader meta_reader();
/// V2 bundles.
FormatWriter writer();
/// GraphDefs whose weights are constants.
FormatReader frozen_reader();
FormatWriter frozen_writer();

/// What a TensorFlow checkpoint has besides its tensors.
struct TensorFlowExtras final : Extras {
  /// The last component of its prefix, such as "model.ckpt-1000".
  std::string base_name;
  std::optional<ObjectGraph> object_graph;
  std::optional<Path> meta_graph;
  /// The folder of the SavedModel whose variables these are.
  std::optional<Path> saved_model;
  bool is_v1 = false;
  /// Of the entries as they were read. A graph fits them only while this stays the same.
  std::uint64_t signature = 0;

  std::vector<std::string> contents() const override;
  std::optional<TrainingState> training_state(const Checkpoint& /*checkpoint*/) const override {
    return std::nullopt;
  }
};

/// Sums up names, dtypes, shapes and partitions, and whether each name is still its origin.
std::uint64_t signature_of(std::span<const Entry> entries);

}  // namespace tensorgraft::tensorflow
