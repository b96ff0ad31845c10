#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "formats/hdf5/file.h"

namespace tensorgraft::hdf5 {

/// Holds the links of a large group, or the attributes of an object that has many or long ones.
class FractalHeap {
 public:
  FractalHeap(File& file, std::uint64_t address);

  /// From the start of the object that a heap id names. It may reach further than the object.
  Fields object(Fields id) const;

 private:
  Fields managed_object(std::uint64_t offset) const;

  File& file_;
  std::uint64_t id_bytes_;
  std::uint64_t width_;
  std::uint64_t first_block_bytes_;
  std::uint64_t largest_direct_bytes_;
  std::uint64_t offset_bytes_;
  std::uint64_t root_;
  bool has_indirect_root_;
  /// The addresses of the objects that are too large for a block, by their numbers.
  std::map<std::uint64_t, std::uint64_t> huge_;
};

/// Holds the text of variable-length strings.
class GlobalHeap {
 public:
  /// `reference` is one element of such a string type.
  std::string text(Fields reference);

 private:
  /// By the address of a collection, and the number of an object in it.
  std::map<std::uint64_t, std::map<std::uint64_t, Fields>> collections_;
};

}  // namespace tensorgraft::hdf5
