#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// A tensor's values in memory.
struct LoadedTensor {
  DType dtype;
  Shape shape;
  /// Little-endian, in C order. Empty for strings and variants, which are in `strings`.
  std::vector<std::byte> bytes;
  std::vector<std::string> strings;

  /// The values as `T`, which should be the dtype's.
  template <typename T>
  const T* data() const {
    return reinterpret_cast<const T*>(bytes.data());
  }
};

/// The methods of TensorFlow's `checkpoint::CheckpointReader`, for any path that open() takes.
/// It throws Error where TensorFlow sets a status. Safe to share between threads.
class CheckpointReader {
 public:
  /// As in TensorFlow, a data file that is missing or short is an error only once it is read.
  explicit CheckpointReader(const std::string& path);

  bool HasTensor(const std::string& name) const;
  LoadedTensor GetTensor(const std::string& name) const;
  std::map<std::string, Shape> GetVariableToShapeMap() const;
  std::map<std::string, DType> GetVariableToDataTypeMap() const;
  /// A line for each tensor, such as `dense/kernel (DT_FLOAT) [4,3]`.
  std::string DebugString() const;

  /// The checkpoint that this reader opened, for use with the rest of the API.
  const Checkpoint& checkpoint() const { return checkpoint_; }

 private:
  Checkpoint checkpoint_;
};

}  // namespace tensorgraft
