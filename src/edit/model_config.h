#pragma once

#include <optional>
#include <string>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// What a model folder's config.json says that an edit of shapes can make untrue.
class ModelConfig {
 public:
  /// Says nothing when there is no such file, or when it cannot be read.
  explicit ModelConfig(const Traits& traits);

  bool has_vocab_size() const { return vocab_size_.has_value(); }

  /// What to tell when an axis that was as long as the vocabulary no longer is.
  std::optional<std::string> stale_note(const Shape& before, const Shape& after) const;

 private:
  std::optional<std::int64_t> vocab_size_;
};

}  // namespace tensorgraft
