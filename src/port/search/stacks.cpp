#include "port/search/stacks.h"

#include "base/format.h"

namespace tensorgraft::porting {

std::vector<matching::Layer*> list_around(const matching::Model& model,
                                          const matching::Weight& weight, std::int64_t count) {
  constexpr std::string_view digits = "0123456789";
  const std::string_view name = weight.entry->name;
  for (std::size_t start = name.size(); start > 0;) {
    const std::size_t end = name.find_last_of(digits, start - 1) + 1;
    if (end == 0) break;
    start = name.find_last_not_of(digits, end - 1) + 1;
    std::vector<matching::Layer*> layers;
    while (const Entry* entry = model.checkpoint().find(
               formatted("{}{}{}", name.substr(0, start), layers.size(), name.substr(end)))) {
      const matching::Weight* member = model.weight_of(*entry);
      if (member == nullptr || !member->is_free() || member->shape() != weight.shape()) break;
      layers.push_back(member->layer);
    }
    if (std::ssize(layers) == count) return layers;
  }
  return {};
}

}  // namespace tensorgraft::porting
