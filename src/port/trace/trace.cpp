#include "port/trace/trace.h"

#include <set>
#include <string_view>

namespace tensorgraft::porting {

std::vector<std::size_t> Trace::depths() const {
  std::vector<std::size_t> counts;
  std::set<std::string_view> layers;
  auto operation = operations.begin();
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    for (; operation != operations.end() && operation->output <= node; ++operation)
      layers.insert(operation->operands[0].name);
    counts.push_back(layers.size());
  }
  return counts;
}

}  // namespace tensorgraft::porting
