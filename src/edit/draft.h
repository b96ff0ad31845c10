#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/extras.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// A checkpoint in the midst of its edits. The operations pass over bookkeeping, and keep names
/// unique, slots with their variables, and tied names one tensor. Each returns how many entries it
/// matched.
class Draft {
 public:
  explicit Draft(const Checkpoint& checkpoint);

  std::span<const Entry> entries() const { return entries_; }
  Traits& traits() { return traits_; }
  char separator() const { return traits_.separator; }

  /// All names change at once. `new_name` returns nothing for a name that it does not match.
  std::size_t rename(const std::function<std::optional<std::string>(std::string_view)>& new_name);
  std::size_t drop(const std::function<bool(const Entry&)>& matches);
  /// `new_tensor` returns nothing for an entry that it does not match.
  std::size_t replace(const std::function<std::optional<Tensor>(const Entry&)>& new_tensor);

  /// Takes what `change` returns, unless that is null, and tells whether it did.
  bool change_extras(const std::function<ExtrasPtr(const Extras&)>& change);

  /// What to suggest when `wanted` matched nothing.
  std::string hint_for(std::string_view wanted) const;

  Checkpoint finish() { return Checkpoint(std::move(entries_), std::move(traits_)); }

 private:
  std::vector<Entry> entries_;
  Traits traits_;
};

}  // namespace tensorgraft
