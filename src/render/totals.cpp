#include "render/totals.h"

#include "base/text.h"
#include "checkpoint/facts.h"
#include "tensor/impl.h"

namespace tensorgraft {

Totals Totals::of(const Entry& entry, bool counted_already) {
  if (counted_already) return {1, 0, 0};
  const Tensor& tensor = entry.tensor;
  return {1, holds_strings(tensor.dtype()) ? 0 : static_cast<std::uint64_t>(tensor.elements()),
          tensor.bytes()};
}

Totals& Totals::operator+=(const Totals& other) {
  tensors += other.tensors;
  parameters += other.parameters;
  bytes += other.bytes;
  return *this;
}

std::string remarks_on(const Checkpoint& checkpoint, const Entry& entry) {
  std::vector<std::string> remarks;
  if (entry.role != Role::weight) remarks.emplace_back(name_of(entry.role));
  const Facts& facts = facts_of(entry);
  if (!facts.label.empty()) remarks.push_back("called " + printable(facts.label));
  if (facts.is_piece) remarks.emplace_back("one rank's piece");
  if (!entry.partitions.empty()) remarks.push_back(counted(entry.partitions.size(), "part"));
  if (const auto group = checkpoint.tied_to(entry); !group.empty()) {
    const Entry& other = *group[group.front() == &entry ? 1 : 0];
    remarks.push_back("tied to " + printable(other.name) + (other.implied ? " (not stored)" : ""));
  }
  return joined(remarks, ", ");
}

}  // namespace tensorgraft
