#include <map>
#include <set>
#include <unordered_map>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/protobuf.h"
#include "codec/sstable.h"
#include "formats/shards.h"
#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/protos.h"
#include "formats/tensorflow/tensorflow.h"
#include "tensor/index_memory.h"

namespace tensorgraft::tensorflow {
namespace {

/// For guessing how many entries an index has, before it is read.
constexpr std::uint64_t shortest_record_bytes = 20;
constexpr std::uint64_t most_reserved = 1 << 21;

struct Record {
  explicit Record(std::string_view message) {
    for (protobuf::Reader field(message); field.next();) {
      if (field.is(entry_field::dtype)) dtype_number = field.integer();
      if (field.is(entry_field::shape)) shape = parse_shape(field.bytes());
      if (field.is(entry_field::shard)) shard = field.integer();
      if (field.is(entry_field::offset)) offset = field.integer();
      if (field.is(entry_field::size)) size = field.integer();
      if (field.is(entry_field::crc)) masked_crc = static_cast<std::uint32_t>(field.integer());
      if (field.is(entry_field::slices)) slices.push_back(field.bytes());
    }
    dtype = dtype_from_number(dtype_number);
  }

  std::int64_t dtype_number = 0;
  DType dtype;
  Shape shape;
  std::uint64_t shard = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t masked_crc = 0;
  std::vector<std::string_view> slices;
};

Error missing_data_file(const std::string& path) {
  return not_found("this data file is missing. Copy or download it beside the index").in_file(path);
}

class MissingSource final : public Source {
 public:
  explicit MissingSource(std::string name) : Source(std::move(name), limits::tensor_bytes) {}

 private:
  void read_inside(std::uint64_t /*offset*/, MutableBytes /*out*/) const override {
    throw missing_data_file(name());
  }
};

/// Joins the slices of an unknown dtype, whose raw bytes cannot be placed in the tensor's shape.
Tensor end_to_end(std::span<const Piece> pieces) {
  std::vector<Tensor> parts;
  for (const Piece& piece : pieces)
    parts.push_back(reshape(piece.tensor, {piece.tensor.elements()}));
  return concatenate(parts, 0);
}

/// Takes the index's keys in order: the header, then all slices, then the names.
class Bundle {
 public:
  Bundle(Path prefix, std::uint64_t index_bytes, Damage& damage)
      : prefix_(std::move(prefix)), damage_(damage) {
    reserve_large(entries_, std::min(index_bytes / shortest_record_bytes, most_reserved));
  }

  void add(std::string_view key, std::string_view value) {
    if (key.empty()) {
      read_header(value);
    } else if (key.front() == '\0') {
      slices_.emplace(key, value);
    } else {
      entries_.push_back(
          within_tensor(key, [&] { return entry_of(memory_.name(key), Record(value)); }));
    }
  }

  Contents finish() {
    if (!has_header_) throw data_loss("this table is no checkpoint index: it has no header");
    Contents contents{
        std::move(entries_),
        {.format = std::string(format_name), .path = prefix_.text(), .separator = '/'}};
    contents.unknown_dtype = unknown_dtype_;
    contents.add_record(record_, damage_);
    return contents;
  }

 private:
  void read_header(std::string_view header) {
    has_header_ = true;
    record_ = protobuf::bytes_field(header, header_field::record);
    shard_count_ = protobuf::integer_field(header, header_field::shard_count);
    big_endian_ = protobuf::integer_field(header, header_field::endianness) == 1;
    check_version(protobuf::bytes_field(header, header_field::version));
  }

  Entry entry_of(SharedText name, const Record& record) {
    if (record.dtype == DType::unknown)
      unknown_dtype_ = formatted("number {}", record.dtype_number);
    if (record.slices.empty()) {
      return {.name = name.string(), .tensor = tensor_of(name, record), .origin = std::move(name)};
    }
    std::vector<Partition> partitions;
    std::vector<Piece> pieces;
    for (const std::string_view message : record.slices) {
      const Partition& partition = partitions.emplace_back(parse_slice(message, record.shape));
      const auto slice = slices_.find(slice_key(name, partition));
      if (slice == slices_.end()) {
        throw data_loss("the index lacks its slice {}", to_string(partition.box));
      }
      pieces.push_back({partition.box.start, tensor_of(name, Record(slice->second))});
      if (record.dtype != DType::unknown && pieces.back().tensor.shape() != partition.box.size) {
        throw data_loss("its slice {} is stored with another shape", to_string(partition.box));
      }
    }
    if (record.dtype == DType::unknown)
      return {.name = name.string(), .tensor = end_to_end(pieces), .origin = name};
    return {.name = name.string(),
            .tensor = mosaic(record.dtype, record.shape, std::move(pieces)),
            .partitions = std::move(partitions),
            .origin = name};
  }

  Tensor tensor_of(const SharedText& name, const Record& record) {
    const SourcePtr& file = shard(record.shard);
    if (missing_shards_.contains(record.shard))
      damage_.add(missing_data_file(file->name()).in_tensor(name.string()));
    damage_.require({file, record.offset, record.size}, name);
    Extent extent{{file, record.offset, record.size},
                  name,
                  Checksum{CrcKind::crc32c, sstable::unmask_crc(record.masked_crc)}};
    if (holds_strings(record.dtype)) {
      return stored_strings(record.dtype, record.shape, std::move(extent), big_endian_);
    }
    if (record.dtype == DType::unknown)
      return raw_bytes(record.shape, memory_.extent(std::move(extent)));
    Tensor tensor = memory_.stored(record.dtype, record.shape, memory_.extent(std::move(extent)),
                                   {.big_endian = big_endian_});
    if (tensor.bytes() != record.size) {
      throw data_loss("the index gives it {} bytes, but {} {} takes {}", record.size,
                      name_of(tensor.dtype()), to_string(tensor.shape()), tensor.bytes());
    }
    return tensor;
  }

  const SourcePtr& shard(std::uint64_t number) {
    SourcePtr& file = shards_[number];
    if (file) return file;
    if (number >= shard_count_) {
      throw data_loss("the index puts it in data file {} of {}", number, shard_count_);
    }
    const Path path =
        prefix_.sibling(ShardName{prefix_.name() += data_suffix, number, shard_count_}.text());
    if (path.is_file()) return file = path.open();
    missing_shards_.insert(number);
    return file = std::make_shared<MissingSource>(path.text());
  }

  Path prefix_;
  Damage& damage_;
  bool has_header_ = false;
  bool big_endian_ = false;
  std::string record_;
  std::string unknown_dtype_;
  std::uint64_t shard_count_ = 0;
  std::map<std::uint64_t, SourcePtr> shards_;
  std::set<std::uint64_t> missing_shards_;
  std::unordered_map<std::string, std::string> slices_;
  IndexMemory memory_;
  std::vector<Entry> entries_;
};

}  // namespace

Contents read_bundle(const Path& prefix, Damage& damage) {
  const Path index = prefix.plus(index_suffix);
  return within_file(index.text(), [&] {
    if (!index.is_file()) {
      throw not_found(
          "the checkpoint's index is missing, and the data means nothing without it. "
          "Copy or download it");
    }
    const SourcePtr file = index.open();
    Bundle bundle(prefix, file->size(), damage);
    sstable::Reader(file).for_each([&](auto key, auto value) { bundle.add(key, value); });
    return bundle.finish();
  });
}

}  // namespace tensorgraft::tensorflow
