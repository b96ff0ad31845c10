#include "checkpoint/extras.h"

#include <algorithm>

#include "base/names.h"
#include "base/text.h"

namespace tensorgraft {

std::vector<std::string> UnreadValues::contents() const {
  if (names_.empty()) return {};
  return {"the values that are no tensors, " + some_of(names_, 6)};
}

std::string root_hint(const std::string& node) {
  return "the weights are under " + in_quotes(node) + "; the edit --root " + shell_word(node) +
         " takes them alone";
}

std::string weights_node_of(const Checkpoint& checkpoint) {
  const Traits& traits = checkpoint.traits();
  const std::string node = traits.extras ? traits.extras->weights_node() : "";
  const auto is_below = [&](const Entry& entry) {
    return below(entry.name, node, traits.separator).has_value();
  };
  return !node.empty() && std::ranges::any_of(checkpoint.entries(), is_below) ? node : "";
}

}  // namespace tensorgraft
