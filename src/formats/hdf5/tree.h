#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/hdf5/object.h"
#include "io/damage.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft::hdf5 {

/// What one HDF5 file holds. Paths have no leading slash, so the root's is empty.
struct Tree {
  Tree() = default;
  /// Records in `damage` each dataset or group that it cannot read.
  Tree(const SourcePtr& source, Damage& damage);

  /// The list of that name, or null.
  const std::vector<std::string>* attribute(std::string_view group, std::string_view name) const;

  /// The numeric datasets, by path. Hard links to one dataset are tied.
  std::vector<Entry> entries;
  /// The paths of the other datasets.
  std::vector<std::string> others;
  std::map<std::string, Attributes, std::less<>> groups;
  /// By path: where the values of each dataset lie that can be overwritten as they are.
  std::map<std::string, SourceRange, std::less<>> ranges;
};

}  // namespace tensorgraft::hdf5
