#include "formats/pytree.h"

#include <unordered_map>

#include "base/format.h"
#include "base/json_writer.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/pytree_training.h"
#include "tensor/impl.h"

namespace tensorgraft::pytree {
namespace {

/// Empty for a value that cannot be shown.
std::string json_of(const Leaf& leaf) {
  JsonWriter json(0);
  if (const auto* flag = std::get_if<bool>(&leaf.value)) json.boolean(*flag);
  if (const auto* integer = std::get_if<std::int64_t>(&leaf.value)) json.integer(*integer);
  if (const auto* real = std::get_if<double>(&leaf.value)) json.real(*real);
  if (const auto* text = std::get_if<std::string>(&leaf.value)) json.string(*text);
  return json.finish();
}

}  // namespace

DType dtype_named(std::string_view name) {
  // ml_dtypes gives every element a byte of its own.
  if (name == name_of(DType::float4_e2m1fn)) return DType::float4_e2m1fn_x1;
  for (int number = 0; number <= static_cast<int>(DType::complex128); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (name_of(dtype) == name && !is_packed(dtype)) return dtype;
  }
  return DType::unknown;
}

std::vector<Entry> entries_of(std::span<Leaf> leaves) {
  std::vector<Entry> entries;
  UniqueNames names;
  for (Leaf& leaf : leaves) {
    const Tensor* tensor = std::get_if<Tensor>(&leaf.value);
    if (tensor == nullptr) continue;
    leaf.name = names.take(std::move(leaf.name));
    entries.push_back({.name = leaf.name, .tensor = *tensor, .origin = leaf.name});
  }
  describe_training(entries);
  return entries;
}

OtherLeaves::OtherLeaves(std::span<const Leaf> leaves, std::span<const Entry> entries) {
  for (const Leaf& leaf : leaves) {
    if (std::holds_alternative<Tensor>(leaf.value)) continue;
    const std::string_view parent = parent_of(leaf.name, separator);
    const bool is_item = !parent.empty() && parse_unsigned(last_segment(leaf.name, separator));
    const std::string_view name = is_item ? parent : std::string_view(leaf.name);
    if (names_.empty() || names_.back() != name) names_.emplace_back(name);
    if (std::string json = json_of(leaf); !is_item && !json.empty())
      values_.push_back({leaf.name, std::move(json)});
  }
  weights_node_ = node_of_weights(entries, !names_.empty());
}

std::vector<std::string> OtherLeaves::contents() const { return UnreadValues(names_).contents(); }

}  // namespace tensorgraft::pytree
