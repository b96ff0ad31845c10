#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <vector>

#include "codec/json.h"
#include "tensorgraft/shape.h"

namespace tensorgraft::hdf5 {

/// How far a search goes back through the inputs of a call.
inline constexpr int longest_chain = 128;

/// One use of a layer or an operation.
struct Call {
  /// Its class, such as "Dense".
  std::string type;
  /// As in KerasLayers.
  std::string path;
  const Json* settings;
  std::vector<Call*> inputs{};
  /// Its numbers and words that are no tensors, such as the bounds of a slice, as text.
  std::string arguments{};
  /// Of its result, as those that use that state it; else empty. An open size is -1.
  Shape shape{};

  /// The size of the result's last axis, or -1.
  std::int64_t width() const { return shape.size() > 1 ? shape.back() : -1; }
  /// Null when it is absent.
  const Json* setting(std::string_view name) const { return settings->find(name); }
};

/// The calls of a functional or a sequential model, with those of the models that it holds in their
/// place. Each comes after its inputs. Empty for a config that shows no graph. Throws data_loss or
/// limit_exceeded.
std::deque<Call> calls_of(const Json& model);

}  // namespace tensorgraft::hdf5
