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

enum WireType : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

/// Where a TensorProto keeps the values of a dtype. A complex number is two values.
struct ValueField {
  std::uint64_t number;
  WireType wire;
};

ValueField value_field(DType dtype) {
  switch (dtype) {
    case DType::float32: return {5, fixed32};
    case DType::float64: return {6, fixed64};
    case DType::string: return {8, delimited};
    case DType::complex64: return {9, fixed32};
    case DType::int64: return {10, varint};
    case DType::boolean: return {11, varint};
    case DType::complex128: return {12, fixed64};
    case DType::float16:
    case DType::bfloat16: return {13, varint};
    case DType::uint32: return {16, varint};
    case DType::uint64: return {17, varint};
    default:
      if (info(dtype).kind == DTypeKind::integer) return {7, varint};
      throw unimplemented("{} cannot be read from a V1 checkpoint", name_of(dtype));
  }
}

/// Skips to just after the next tag of a field, and tells its wire type. A slice may be 2 GiB, too
/// much for a parser that wants the message in memory.
std::uint64_t seek_field(Cursor& message, std::uint64_t number) {
  for (;;) {
    if (message.remaining() == 0) throw data_loss("it holds fewer values than its shape says");
    const std::uint64_t tag = message.varint();
    const std::uint64_t wire = tag & 7;
    if (tag >> 3 == number) return wire;
    if (wire == varint) {
      message.varint();
    } else if (wire == delimited) {
      message.skip(message.varint());
    } else {
      message.skip(wire == fixed64 ? 8 : 4);
    }
  }
}

struct StoredSlice {
  std::shared_ptr<const sstable::Reader> table;
  std::string key;

  /// The slice's TensorProto, after the checksum of its block has been checked.
  Cursor open() const {
    const std::optional<SourceRange> value = table->find(key);
    if (!value) throw data_loss("the file lists it, but holds no values for it");
    Cursor cursor(*value);
    for (const std::uint64_t nested : {2, 3}) {
      seek_field(cursor, nested);
      cursor = Cursor(cursor.range(cursor.varint()));
    }
    return cursor;
  }
};

class NumberDecoder final : public Decoder {
 public:
  NumberDecoder(Cursor message, DType dtype)
      : message_(std::move(message)), field_(value_field(dtype)), width_(info(dtype).cell_bytes) {}

  void next(MutableBytes out) override {
    while (!out.empty()) {
      if (message_.position() >= run_end_) start_run();
      out = out.subspan(field_.wire == varint ? decode_varints(out) : copy_fixed(out));
    }
  }

 private:
  /// A run is a packed field, or one value that is not packed.
  void start_run() {
    const std::uint64_t wire = seek_field(message_, field_.number);
    std::uint64_t size = wire == fixed64 ? 8 : 4;
    if (wire == varint) size = 1;
    if (wire == delimited) size = message_.varint();
    if ((wire != delimited && wire != field_.wire) || size > message_.remaining()) {
      throw data_loss("its values are malformed");
    }
    run_end_ = message_.position() + size;
  }

  std::size_t decode_varints(MutableBytes out) {
    std::size_t filled = 0;
    for (; filled < out.size() && message_.position() < run_end_; filled += width_) {
      const std::uint64_t value = message_.varint();
      std::memcpy(&out[filled], &value, width_);
    }
    return filled;
  }

  std::size_t copy_fixed(MutableBytes out) {
    const std::size_t size = std::min({out.size(), run_end_ - message_.position(), step_bytes});
    std::memcpy(out.data(), message_.take(size).data(), size);
    return size;
  }

  static constexpr std::size_t step_bytes = 256 << 10;

  Cursor message_;
  ValueField field_;
  std::size_t width_;
  std::uint64_t run_end_ = 0;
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
        seek_field(*message_, value_field(DType::string).number);
        return message_->take(message_->varint());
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
  if (value_field(dtype).wire == delimited) return make_tensor<V1Strings>(shape, slice, name);
  return stored(
      dtype, shape,
      std::make_shared<const Extent>(
          Extent{.range = {slice.table->source(), 0, Tensor::spec(dtype, shape).bytes()},
                 .tensor = name,
                 .decoder = [=] { return std::make_unique<NumberDecoder>(slice.open(), dtype); }}));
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
