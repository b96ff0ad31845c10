#include "formats/tensorflow/v1.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "codec/protobuf.h"
#include "codec/sstable.h"
#include "engine/engine.h"
#include "formats/tensorflow/protos.h"
#include "io/cursor.h"
#include "tensor/kinds.h"

namespace tensorgraft::tensorflow {
namespace {

/// Skips to the payload of the next field with that number, and tells its size.
std::uint64_t seek_field(Cursor& message, std::uint64_t number) {
  while (message.remaining() > 0) {
    const protobuf::Field field =
        protobuf::read_field(message, message.position() + message.remaining());
    if (field.number == number) return field.size();
    message.skip(field.size());
  }
  throw data_loss("it holds fewer values than its shape says");
}

struct StoredSlice {
  std::shared_ptr<const sstable::Reader> table;
  std::string key;

  /// The slice's TensorProto, after the checksum of its block has been checked.
  Cursor open() const {
    const std::optional<SourceRange> value = table->find(key);
    if (!value) throw data_loss("the file lists it, but holds no values for it");
    Cursor cursor(*value);
    for (const std::uint64_t nested : {2, 3})
      cursor = Cursor(cursor.range(seek_field(cursor, nested)));
    return cursor;
  }
};

class V1Strings final : public TensorImpl {
 public:
  V1Strings(Shape shape, StoredSlice slice, std::string name)
      : TensorImpl(DType::string, std::move(shape)),
        slice_(std::move(slice)),
        name_(std::move(name)) {}

  bool has_values() const override { return true; }

  std::unique_ptr<StringReader> strings(Worker& worker) const override {
    worker.watch(slice_.table->source());
    return std::make_unique<Reader>(*this);
  }

 private:
  class Reader final : public StringReader {
   public:
    explicit Reader(const V1Strings& tensor) : tensor_(tensor) {}

    std::string_view next() override {
      try {
        if (!message_) message_ = tensor_.slice_.open();
        return message_->take(seek_field(*message_, value_field(DType::string).number));
      } catch (Error& error) {
        error.in_tensor(tensor_.name_).in_file(tensor_.slice_.table->source()->name());
        throw;
      }
    }

   private:
    const V1Strings& tensor_;
    std::optional<Cursor> message_;
  };

  StoredSlice slice_;
  std::string name_;
};

Tensor tensor_of(DType dtype, const Shape& shape, const StoredSlice& slice,
                 const std::string& name) {
  if (value_field(dtype).wire == protobuf::delimited)
    return make_tensor<V1Strings>(shape, slice, name);
  return stored(dtype, shape,
                std::make_shared<const Extent>(
                    Extent{.range = {slice.table->source(), 0, Tensor::spec(dtype, shape).bytes()},
                           .tensor = name,
                           .decoder = [=] {
                             return std::make_unique<protobuf::NumberDecoder>(
                                 slice.open(), value_field(dtype), info(dtype).cell_bytes);
                           }}));
}

struct Variable {
  DType dtype;
  Shape shape;
  std::vector<Partition> partitions{};
  std::vector<Piece> pieces{};
};

using Variables = std::map<std::string, Variable>;

void add_slices(const std::shared_ptr<const sstable::Reader>& table, const std::string& name,
                std::string_view listing, Variables& variables) {
  const DType dtype = dtype_from_number(protobuf::integer_field(listing, 3));
  const Shape shape = parse_shape(protobuf::bytes_field(listing, 2));
  Variable& variable = variables.try_emplace(name, Variable{dtype, shape}).first->second;
  if (variable.dtype != dtype || variable.shape != shape) {
    throw data_loss("the shards disagree on its dtype or shape");
  }
  for (const std::string_view message : protobuf::repeated_field(listing, 4)) {
    const Partition& partition = variable.partitions.emplace_back(parse_slice(message, shape));
    variable.pieces.push_back(
        {partition.box.start,
         tensor_of(dtype, partition.box.size, {table, slice_key(name, partition)}, name)});
  }
}

void add_file(const Path& path, Variables& variables) {
  const auto table = std::make_shared<const sstable::Reader>(path.open());
  const std::optional<SourceRange> range = table->find("");
  const std::string header = range ? range->source->read_string(range->offset, range->size) : "";
  if (header.starts_with('\x08')) {
    throw invalid_argument("this is a V2 index. Name it PREFIX.index, beside PREFIX.data-*");
  }
  if (!range) throw data_loss("this table is no checkpoint: it has no list of tensors");
  const std::string_view meta = protobuf::bytes_field(header, 1);
  check_version(protobuf::bytes_field(meta, 2));
  for (const std::string_view listing : protobuf::repeated_field(meta, 1)) {
    const std::string name(protobuf::bytes_field(listing, 1));
    within_tensor(name, [&] { add_slices(table, name, listing, variables); });
  }
}

}  // namespace

std::vector<Entry> read_v1(std::span<const Path> files) {
  Variables variables;
  for (const Path& file : files) within_file(file.text(), [&] { add_file(file, variables); });
  std::vector<Entry> entries;
  for (auto& item : variables) {
    Variable& variable = item.second;
    if (variable.partitions.size() == 1) variable.partitions.clear();
    Tensor tensor = within_tensor(item.first, [&] {
      return mosaic(variable.dtype, variable.shape, std::move(variable.pieces));
    });
    entries.push_back({.name = item.first,
                       .tensor = std::move(tensor),
                       .partitions = std::move(variable.partitions),
                       .origin = item.first});
  }
  return entries;
}

}  // namespace tensorgraft::tensorflow
