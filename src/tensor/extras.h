#pragma once

#include <string>
#include <vector>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// What a file held besides tensors. Only its own format looks inside: its writer matches the
/// entries' origins against it, so edits need know nothing of formats.
class Extras {
 public:
  Extras() = default;
  Extras(const Extras&) = default;
  Extras& operator=(const Extras&) = delete;
  virtual ~Extras() = default;

  /// What another format loses, in words that fit "X is left out".
  virtual std::vector<std::string> contents() const = 0;
};

/// Null when the checkpoint has no extras of that type.
template <typename T>
const T* extras_of(const Checkpoint& checkpoint) {
  return dynamic_cast<const T*>(checkpoint.traits().extras.get());
}

}  // namespace tensorgraft
