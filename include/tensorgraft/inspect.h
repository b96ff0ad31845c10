#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorgraft/checkpoint.h"
#include "tensorgraft/job.h"
#include "tensorgraft/rendering.h"

namespace tensorgraft {

struct ListOptions {
  /// Empty lists everything. A glob that matches nothing is a not_found error.
  std::vector<std::string> globs{};
  bool sha256 = false;
  JobOptions job{};
};

/// Names, dtypes, shapes, sizes and totals. As JSON, the result opens as a spec.
std::string render_list(const Checkpoint& checkpoint, Rendering rendering,
                        const ListOptions& options = {});

struct TreeOptions {
  /// How many segments of a name to show. Empty shows all.
  std::optional<unsigned> depth{};
  /// Show numbered siblings of equal structure once, as `layers.{0..31}`.
  bool fold = true;
};

/// The names as a tree in natural order, with parameters and bytes for each node.
std::string render_tree(const Checkpoint& checkpoint, Rendering rendering,
                        const TreeOptions& options = {});

/// The SHA-256 in hex of each tensor's little-endian C-order bytes. For strings it covers, per
/// element, an 8-byte length and the bytes. Empty for variants and for tensors without values.
std::vector<std::string> sha256(const std::vector<Tensor>& tensors, const JobOptions& job = {});

}  // namespace tensorgraft
