// The calls by which torch rebuilds a tensor.

#include "base/errors.h"
#include "base/text.h"
#include "codec/npy.h"
#include "formats/torch/arrays.h"
#include "formats/torch/builder.h"
#include "formats/torch/dtypes.h"
#include "formats/torch/sparse.h"
#include "tensor/segments.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

bool is_unchanged(const Entry& entry, const Place& place) {
  return place.tensor && &place.tensor->impl() == &entry.tensor.impl();
}

}  // namespace

Value Builder::tensor(const Entry& entry, const Place* place) {
  const void* original = place != nullptr ? place->value.identity() : nullptr;
  if (const auto made = tied_objects_.find({entry.tie, original}); made != tied_objects_.end())
    return made->second;
  const std::optional<RebuildCall> rebuild =
      place != nullptr ? RebuildCall::of(place->value) : RebuildCall();
  if (place != nullptr && place->tensor && as_sparse(*place->tensor) != nullptr &&
      as_sparse(entry.tensor) == nullptr) {
    densified_.push_back(entry.name);
  }

  Value made;
  if (!rebuild && !weights_only_ &&
      (numpy::type_code_of(entry.tensor.dtype()) || is_unchanged(entry, *place))) {
    made = array(entry, *place);
  } else {
    const RebuildCall wrappers = rebuild.value_or(RebuildCall());
    if (const auto tied = tied_cores_.find(entry.tie); tied != tied_cores_.end()) {
      made = document_.node(Type::object, tied->second.items());
    } else {
      made = core(entry.tensor, entry.name, wrappers.requires_grad && !wrappers.is_parameter);
      if (entry.tie != 0) tied_cores_.emplace(entry.tie, made);
    }
    made = wrapped(made, wrappers, 0);
  }
  if (place != nullptr) replace(place->value, made);
  if (entry.tie != 0 && place != nullptr)
    tied_objects_.emplace(std::pair(entry.tie, original), made);
  return made;
}

Value Builder::global(std::string_view module, std::string_view name) {
  auto known = interned_.find(name);
  if (known == interned_.end()) {
    known =
        interned_
            .emplace(name, module.empty() ? document_.text(name) : document_.global(module, name))
            .first;
  }
  return known->second;
}

Value Builder::call(std::string_view function, pickle::Values arguments) {
  return document_.call(global("torch._utils", function), arguments);
}

Value Builder::sizes(const Shape& shape) {
  Value& tuple = sizes_[shape];
  if (!tuple.has_items()) tuple = tuple_of(document_, shape);
  return tuple;
}

Value Builder::hooks() { return document_.ordered_dict({}); }

Value Builder::storage(const Tensor& tensor, std::string_view name) {
  const std::optional<std::string_view> typed = storage_class_of(tensor.dtype());
  const auto count =
      static_cast<std::int64_t>(tensor.bytes() / (typed ? tensor.impl().cell_bytes() : 1));
  const Value id = document_.node(
      Type::tuple, {global("", "storage"),
                    typed ? global("torch", *typed) : global("torch.storage", "UntypedStorage"),
                    document_.text(std::to_string(storages_.size())), global("", "cpu"),
                    Value::of_integer(count)});
  storages_.push_back({tensor, name});
  return document_.node(Type::persistent, {id});
}

Value Builder::plain(const Tensor& tensor, std::string_view name, bool requires_grad) {
  std::vector<Value> arguments{
      storage(tensor, name),         Value::of_integer(0),
      sizes(tensor.shape()),         sizes(dense_strides(tensor.shape(), 1)),
      Value::of_bool(requires_grad), hooks()};
  if (storage_class_of(tensor.dtype())) return call("_rebuild_tensor_v2", arguments);
  arguments.push_back(global("torch", name_of(tensor.dtype())));
  return call("_rebuild_tensor_v3", arguments);
}

Value Builder::core(const Tensor& tensor, std::string_view name, bool requires_grad) {
  if (const SparseTensor* sparse = as_sparse(tensor)) {
    const SparseTensor::Parts& parts = sparse->parts();
    const Value data = document_.node(Type::tuple);
    for (const Tensor& part : parts.tensors) document_.append(data, {plain(part, name)});
    document_.append(data, {document_.call(global("torch", "Size"), {sizes(tensor.shape())})});
    if (parts.layout == SparseTensor::coo)
      document_.append(data, {Value::of_bool(parts.is_coalesced)});
    const Value layout = document_.call(global("torch.serialization", "_get_layout"),
                                        {document_.text(parts.layout)});
    return call("_rebuild_sparse_tensor", {layout, data});
  }
  if (!is_quantized_dtype(tensor.dtype())) return plain(tensor, name, requires_grad);

  const Quantization* quantized = tensor.impl().quantization();
  if (quantized == nullptr) unscaled_.emplace_back(name);
  const auto parameters = quantized != nullptr ? *quantized : Quantization();
  std::vector<Value> stated{global("torch", parameters.scheme)};
  for (const Tensor& channel : parameters.channels) stated.push_back(plain(channel, name));
  if (parameters.channels.empty()) stated.push_back(Value::of_real(parameters.scale));
  stated.push_back(
      Value::of_integer(parameters.channels.empty() ? parameters.zero_point : parameters.axis));
  const pickle::Values unscaled = plain(tensor, name)[pickle::arguments].items();
  std::vector<Value> arguments(unscaled.begin(), unscaled.end());
  arguments.insert(arguments.begin() + 4, document_.node(Type::tuple, stated));
  return call("_rebuild_qtensor", arguments);
}

Value Builder::wrapped(Value core, const RebuildCall& rebuild, int depth) {
  const Value attributes = copy(rebuild.attributes, depth + 1).value_or(Value());
  if (rebuild.is_parameter) {
    std::vector<Value> arguments{core, Value::of_bool(rebuild.requires_grad), hooks()};
    if (attributes.is(Type::none)) return call("_rebuild_parameter", arguments);
    arguments.push_back(attributes);
    return call("_rebuild_parameter_with_state", arguments);
  }
  const std::optional<Value> subclass = copy(rebuild.subclass, depth + 1);
  if (!subclass || subclass->is(Type::none)) return core;
  return document_.call(global("torch._tensor", "_rebuild_from_type_v2"),
                        {core[pickle::callable], *subclass, core[pickle::arguments], attributes});
}

Value Builder::array(const Entry& entry, const Place& place) {
  const Tensor& tensor = entry.tensor;
  if (is_unchanged(entry, place)) return copy(place.value).value_or(Value());
  const JobOptions job;
  Engine engine(job, 0);
  std::string bytes(tensor.bytes(), '\0');
  within_tensor(entry.name, [&] {
    read_dense(tensor.impl(), whole(tensor.shape()), mutable_bytes_of(bytes).data(),
               engine.worker());
  });
  engine.verify();
  if (engine.worker().overflows > 0)
    throw invalid_argument("{}", describe({{entry.name, engine.worker().overflows}}));
  const Value made = pickled_array(document_, tensor.dtype(), tensor.shape(), bytes);
  admit(made);
  return made;
}

}  // namespace tensorgraft::torch
