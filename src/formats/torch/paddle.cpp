#include "formats/torch/paddle.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "formats/torch/arrays.h"
#include "formats/torch/tensors.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

/// Maps each key of a state dict to Paddle's own name for the tensor, such as `linear_0.w_0`.
constexpr std::string_view own_names_key = "StructuredToParameterName@@";
/// Under protocols 2 and 3, an array of over 1 GiB is flattened and cut into slices.
constexpr std::string_view slices_key = "UnpackBigParamInfor@@";

/// Each whole array takes the place of its first slice.
void join_slices(Value arrays, std::vector<Entry>& entries) {
  std::map<std::string, Entry*, std::less<>> unused;
  for (Entry& entry : entries) unused.emplace(entry.name, &entry);
  std::set<const Entry*> joined_in;
  for (std::size_t i = 1; i < arrays.items().size(); i += 2) {
    Entry* first = nullptr;
    std::vector<Tensor> slices;
    for (const Value name : arrays[i].at("slices").items()) {
      const auto slice = unused.find(name.text());
      if (slice == unused.end() || slice->second->tensor.shape().size() != 1 ||
          (first != nullptr && slice->second->tensor.dtype() != first->tensor.dtype()))
        throw data_loss("the pickle is damaged: the slice {} is missing", in_quotes(name.text()));
      slices.push_back(slice->second->tensor);
      if (first != nullptr) joined_in.insert(slice->second);
      if (first == nullptr) first = slice->second;
      unused.erase(slice);
    }
    if (first == nullptr) throw data_loss("the pickle is damaged: an array has no slices");
    const std::string name = key_text(arrays, i);
    *first = {.name = name,
              .tensor = reshape(concatenate(slices, 0), shape_in(arrays[i].at("OriginShape"))),
              .origin = name};
  }
  std::vector<Entry> whole;
  for (Entry& entry : entries) {
    if (!joined_in.contains(&entry)) whole.push_back(std::move(entry));
  }
  entries = std::move(whole);
}

/// Paddle has no uint16, and NumPy no bfloat16.
Tensor as_bfloat16(const Tensor& bits) {
  return map_cells(bits, DType::bfloat16,
                   [](const std::byte* in, std::byte* out, std::size_t count, Worker& /*worker*/) {
                     std::memcpy(out, in, 2 * count);
                   });
}

/// The keys of the tensors whose own names tell of an embedding.
std::set<std::string> embeddings_in(const ObjectTree& tree) {
  std::set<std::string> keys;
  const std::optional<Value> names =
      tree.archive.root.find(own_names_key).value_or(Value()).mapping();
  for (std::size_t i = 1; names && i < names->items().size(); i += 2) {
    if ((*names)[i].is_string() && contains((*names)[i].text(), "emb"))
      keys.insert(key_text(*names, i));
  }
  for (const Place& place : tree.places) {
    const auto name = tree.paddle_names.find(place.value.identity());
    if (name != tree.paddle_names.end() && contains(name->second, "emb")) keys.emplace(place.name);
  }
  return keys;
}

/// A matrix that is called `weight` is a Linear's, unless it is an embedding's.
Amendment matrix_layouts(std::set<std::string> tables) {
  return [tables = std::move(tables)](std::span<Entry> entries) {
    for (Entry& entry : entries) {
      if (entry.tensor.shape().size() != 2 || last_segment(entry.name, separator) != "weight")
        continue;
      if (tables.contains(entry.name)) {
        set_axis(entry, 0, {Axis::Kind::ids});
      } else if (!contains(last_segment(parent_of(entry.name, separator), separator), "emb")) {
        set_axis(entry, 0, {Axis::Kind::inputs});
      }
    }
  };
}

}  // namespace

std::optional<PaddleTensor> PaddleTensor::of(Value value) {
  if (!value.is(Type::object) || value[pickle::arguments].items().empty()) return std::nullopt;
  // The calls are tuple((name, array)), and eval("data", {"data": array}).
  const Value last = value[pickle::arguments].items().back();
  PaddleTensor tensor;
  if (value.name() == "tuple" && last.is(Type::tuple) && last.items().size() == 2)
    tensor = {last[1], last[0].is_string() ? last[0].text() : ""};
  if (value.name() == "eval") tensor.array = last.find("data").value_or(Value());
  return is_array(tensor.array) ? std::optional(tensor) : std::nullopt;
}

void interpret_paddle(const ObjectTree& tree, PickledArrays& found) {
  const Value root = tree.archive.root;
  if (const std::optional<Value> slices = root.find(slices_key); slices && slices->is(Type::dict))
    join_slices(*slices, found.entries);
  if (!root.find(own_names_key) && tree.paddle_names.empty()) return;
  std::erase(found.other_values, own_names_key);
  std::erase(found.other_values, slices_key);
  std::map<std::uint32_t, Tensor> tied;
  for (Entry& entry : found.entries) {
    if (entry.tensor.dtype() != DType::uint16) continue;
    entry.tensor = as_bfloat16(entry.tensor);
    if (entry.tie != 0) entry.tensor = tied.try_emplace(entry.tie, entry.tensor).first->second;
  }
  found.amendments.push_back(matrix_layouts(embeddings_in(tree)));
}

}  // namespace tensorgraft::torch
