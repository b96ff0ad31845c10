#include "formats/onnx/original.h"

#include "base/errors.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/values.h"
#include "tensor/kinds.h"

namespace tensorgraft::onnx {
namespace {

std::string integer_field(std::uint64_t number, std::uint64_t value) {
  return encoded_varint(number << 3) + encoded_varint(value);
}

class ModelCopy {
 public:
  explicit ModelCopy(const std::string& name) : data_{name + ".data", Stage::data} {}

  void replace(const TensorMessage& tensor, const Tensor& bytes, std::string_view name) {
    patches_.replace(tensor.message, tensor.values, values_for(tensor, bytes, name));
  }

  /// Gives a merged weight an initializer of its own, in the graph of the one that it equalled.
  void store_apart(const MergedWeight& weight, const Value& equal, const Tensor& bytes) {
    if (const Node* identity = weight.identity) {
      const protobuf::Field& field = identity->message->field;
      patches_.add(identity->message->outer, {field.start, field.end - field.start});
    }
    for (const auto& [node, input] : weight.uses)
      patches_.add(node->message, {input->field.start, input->field.end - input->field.start,
                                   field_of(node_field::input, weight.name)});
    std::string head;
    for (const std::int64_t size : equal.tensor->shape)
      head += integer_field(tensor_field::dims, size);
    head += integer_field(tensor_field::data_type, equal.tensor->type) +
            field_of(tensor_field::name, weight.name);
    Patch initializer = values_for(*equal.tensor, bytes, weight.name);
    initializer.literal.insert(
        0, field_head(graph_field::initializer, head.size() + initializer.new_size()) + head);
    initializer.offset = equal.graph->field.end;
    patches_.add(equal.graph, std::move(initializer));
  }

  WritePlan finish(const SourcePtr& file, const std::string& name) {
    WritePlan plan;
    if (has_data_) plan.files.push_back(std::move(data_));
    add_patched(plan.files.emplace_back(OutputFile{name, Stage::index}).segments, file,
                patches_.finish());
    return plan;
  }

 private:
  /// The fields that hold `bytes`, or that point to them if `like` is external.
  Patch values_for(const TensorMessage& like, const Tensor& bytes, std::string_view name) {
    if (!like.is_external)
      return {0, 0, field_head(tensor_field::raw_data, bytes.bytes()), bytes, name};
    // A runtime can map a tensor that starts a page.
    const std::uint64_t alignment = bytes.bytes() >= 1 << 20 ? 1 << 16 : 64;
    Segments& out = data_.segments;
    out.add_literal(std::string(-out.size() % alignment, '\0'));
    const auto pair = [](const char* key, const std::string& value) {
      return field_of(tensor_field::external_data,
                      field_of(pair_field::key, key) + field_of(pair_field::value, value));
    };
    Patch fields{0, 0,
                 pair("location", data_.name) + pair("offset", std::to_string(out.size())) +
                     pair("length", std::to_string(bytes.bytes())) +
                     integer_field(tensor_field::data_location, external_location)};
    out.add_tensor(bytes, name);
    has_data_ = true;
    return fields;
  }

  MessagePatches patches_;
  OutputFile data_;
  bool has_data_ = false;
};

}  // namespace

WritePlan OriginalModel::copy_with(std::span<const Entry* const> changed,
                                   const Destination& destination) const {
  std::map<std::string_view, const Entry*> by_name;
  std::map<const TensorMessage*, const Entry*> by_message;
  for (const Entry* entry : changed) {
    by_name.emplace(entry->name, entry);
    if (!values.contains(entry->name)) continue;
    const Value& value = *values.at(entry->name);
    if (value.indices != nullptr)
      throw unimplemented("a sparse initializer cannot be replaced").in_tensor(entry->name);
    by_message.emplace(value.tensor, entry);
  }
  ModelCopy copy(destination.name);
  for (const TensorMessage& tensor : model->tensors) {
    if (const auto entry = by_message.find(&tensor); entry != by_message.end()) {
      copy.replace(tensor, as_stored(entry->second->tensor), entry->second->name);
    } else if (tensor.is_external) {
      const auto range = external.find(&tensor);
      if (range == external.end()) throw data_loss("its values are lost").in_tensor(tensor.name);
      copy.replace(
          tensor, raw_bytes({}, std::make_shared<const Extent>(Extent{range->second, tensor.name})),
          tensor.name);
    }
  }
  const auto tensor_now = [&](const std::string& name) -> const Tensor& {
    return by_name.contains(name) ? by_name.at(name)->tensor : as_opened(name).tensor;
  };
  for (const MergedWeight& weight : merged) {
    if (&tensor_now(weight.name).impl() != &tensor_now(weight.stored).impl())
      copy.store_apart(weight, *values.at(weight.stored), as_stored(tensor_now(weight.name)));
  }
  return copy.finish(file, destination.name);
}

FormatWriter writer() { return rewriter(format_name, {".onnx"}); }

}  // namespace tensorgraft::onnx
