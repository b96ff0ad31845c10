#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embeddings/find/catalog.h"

namespace tensorgraft::embeddings {

/// The values of a flag that takes `[GLOB=]VALUE`.
class ValuesByTable {
 public:
  /// Throws not_found, naming `flag`, for a glob that matches none of the variables.
  ValuesByTable(std::span<const std::string> items, std::span<const Variable> variables,
                std::string_view flag);

  /// That of the last glob that matches, or else the last bare one.
  std::optional<std::string> value_for(const Variable& variable) const;

 private:
  std::optional<std::string> bare_;
  std::vector<std::pair<std::string, std::string>> by_glob_;
};

}  // namespace tensorgraft::embeddings
