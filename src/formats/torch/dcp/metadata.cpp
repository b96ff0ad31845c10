#include "formats/torch/dcp/metadata.h"

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/record.h"
#include "codec/pickle_opcodes.h"
#include "formats/torch/tensors.h"

namespace tensorgraft::torch {

using pickle::Type;
using pickle::Value;

namespace {

constexpr std::string_view metadata_module = "torch.distributed.checkpoint.metadata";
constexpr std::string_view filesystem_module = "torch.distributed.checkpoint.filesystem";

Value count_of(std::uint64_t count) { return Value::of_integer(static_cast<std::int64_t>(count)); }

}  // namespace

Value MetadataBuilder::shared(std::string_view name, std::string_view module) {
  Value& value = shared_[{std::string(name), module}];
  if (value.is(Type::none))
    value = module.empty() ? document_.text(name) : document_.global(module, name);
  return value;
}

Value MetadataBuilder::size_of(const Shape& shape) {
  return document_.call(shared("Size", "torch"), {tuple_of(document_, shape)});
}

Value MetadataBuilder::instance(Value type, Value state) {
  const Value object = document_.call(type, {});
  object.items()[pickle::maker] =
      Value::of_integer(static_cast<std::int64_t>(pickle::Opcode::NEWOBJ));
  object.items()[pickle::state] = state;
  return object;
}

Value MetadataBuilder::dataclass(std::string_view type, Attributes attributes) {
  std::vector<Value> items;
  for (const auto& [key, value] : attributes) items.insert(items.end(), {shared(key), value});
  return instance(shared(type, type == "_StorageInfo" ? filesystem_module : metadata_module),
                  document_.node(Type::dict, items));
}

/// After the dtype come the layout, requires_grad, the memory format and pin_memory, which a load
/// does not use.
Value MetadataBuilder::properties_of(DType dtype) {
  const Value strided =
      document_.call(shared("_get_layout", "torch.serialization"), {shared("torch.strided")});
  const Value contiguous =
      document_.call(shared("_MEM_FORMAT_ENCODING", metadata_module), {Value::of_integer(0)});
  const Value no = Value::of_bool(false);
  return instance(
      shared("TensorProperties", metadata_module),
      document_.node(Type::tuple, {shared(name_of(dtype), "torch"), strided, no, contiguous, no}));
}

void MetadataBuilder::add_name(std::string_view name, Value path, Value description) {
  if (!is_utf8(name)) {
    throw invalid_argument(
        "a distributed checkpoint cannot hold the name {}. Rename it with --move or --sub",
        in_quotes(name));
  }
  last_name_ = document_.text(name);
  document_.append(described_, {last_name_, description});
  document_.append(paths_, {last_name_, path});
}

void MetadataBuilder::add_location(Value index, const Location& location) {
  const Value info = dataclass("_StorageInfo", {{"relative_path", shared(location.file)},
                                                {"offset", count_of(location.offset)},
                                                {"length", count_of(location.size)}});
  document_.append(locations_, {index, info});
}

void MetadataBuilder::add_tensor(std::string_view name, Value path, const Tensor& tensor) {
  last_chunks_ = document_.node(Type::list);
  add_name(name, path,
           dataclass("TensorStorageMetadata", {{"properties", properties_of(tensor.dtype())},
                                               {"size", size_of(tensor.shape())},
                                               {"chunks", last_chunks_}}));
}

void MetadataBuilder::add_chunk(const Box& box, const Location& location) {
  const Value start = size_of(box.start);
  const Value number = count_of(last_chunks_.items().size());
  document_.append(last_chunks_, {dataclass("ChunkStorageMetadata",
                                            {{"offsets", start}, {"sizes", size_of(box.size)}})});
  add_location(
      dataclass("MetadataIndex", {{"fqn", last_name_}, {"index", number}, {"offset", start}}),
      location);
}

void MetadataBuilder::add_value(std::string_view name, Value path, const Location& location) {
  add_name(name, path, dataclass("BytesStorageMetadata", {}));
  add_location(dataclass("MetadataIndex", {{"fqn", last_name_}, {"index", Value()}}), location);
}

std::string MetadataBuilder::finish(std::string_view record) {
  const Value metadata = dataclass("Metadata", {{"state_dict_metadata", described_},
                                                {"planner_data", paths_},
                                                {"storage_data", locations_},
                                                {"storage_meta", Value()},
                                                {"version", shared("1.0.0")}});
  // To torch this is one more attribute, which it never looks at.
  if (!record.empty())
    document_.append(metadata[pickle::state], {shared(record_name), document_.text(record)});
  return pickle::serialize(metadata);
}

}  // namespace tensorgraft::torch
