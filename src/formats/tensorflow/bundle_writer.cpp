#include "formats/tensorflow/bundle_writer.h"

#include <algorithm>

#include "base/errors.h"
#include "containers/protobuf.h"
#include "containers/sstable.h"
#include "formats/shards.h"
#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/protos.h"
#include "formats/tensorflow/tensorflow.h"
#include "tensor/kinds.h"

namespace tensorgraft::tensorflow {
namespace {

/// One key of the index. Its checksum, which is the message's last field, is added once known.
struct Record {
  std::string key;
  std::string message;
  std::shared_ptr<const PendingCrc> crc;
};

std::string describe(const Tensor& tensor) {
  std::string message;
  protobuf::Writer writer(message);
  writer.add_int32(entry_field::dtype, number_of(tensor.dtype()).value_or(0));
  writer.add_message(entry_field::shape, encode_shape(tensor.shape()));
  return message;
}

std::string header_of(std::size_t shard_count) {
  std::string version;
  protobuf::Writer(version).add_int32(1, 1);
  std::string header;
  protobuf::Writer writer(header);
  writer.add_uint64(header_field::shard_count, shard_count);
  writer.add_message(header_field::version, version);
  return header;
}

std::string index_of(std::span<const Record> records) {
  sstable::Writer table;
  std::string value;
  for (const Record& record : records) {
    value = record.message;
    if (record.crc) {
      protobuf::Writer(value).add_fixed32(entry_field::crc, sstable::mask_crc(record.crc->value));
    }
    table.add(record.key, value);
  }
  return table.finish();
}

class Bundle {
 public:
  explicit Bundle(std::uint64_t shard_size) : shard_size_(shard_size) {}

  void add(const Entry& entry) {
    if (entry.name.empty() || entry.name.front() == '\0') {
      throw invalid_argument("TensorFlow cannot hold this name. Rename it with --move or --sub")
          .in_tensor(entry.name);
    }
    // TensorFlow cannot read a slice that covers everything.
    if (entry.partitions.size() <= 1 || entry.tensor.elements() == 0) {
      add_data(entry.name, entry.tensor, entry.name);
      return;
    }
    std::string message = describe(entry.tensor);
    for (const Partition& partition : entry.partitions) {
      if (element_count(partition.box.size) == 0) continue;
      protobuf::Writer(message).add_message(entry_field::slices, encode_slice(partition));
      add_data(slice_key(entry.name, partition), slice(entry.tensor, partition.box), entry.name);
    }
    records_.push_back({entry.name, std::move(message), nullptr});
  }

  std::vector<OutputFile> finish(const std::string& name) {
    std::vector<OutputFile> files;
    for (std::size_t i = 0; i < shards_.size(); ++i) {
      const ShardName file{name + std::string(data_suffix), i, shards_.size()};
      files.push_back({file.text(), Stage::data, std::move(shards_[i])});
    }
    records_.push_back({"", header_of(shards_.size()), nullptr});
    std::ranges::sort(records_, {}, &Record::key);
    // Checksums have a fixed width, so the index has its size before they are known.
    const std::uint64_t size = index_of(records_).size();
    files.push_back({name + std::string(index_suffix), Stage::index});
    files.back().segments.add_computed(
        size, [records = std::move(records_)] { return index_of(records); });
    return files;
  }

 private:
  void add_data(std::string key, const Tensor& tensor, std::string_view name) {
    const bool strings = holds_strings(tensor.dtype());
    const std::uint64_t size = strings ? stored_size_of_strings(tensor) : tensor.bytes();
    if (overfills_shard(shards_.back().size(), size, shard_size_)) shards_.emplace_back();
    Segments& shard = shards_.back();

    std::string message = describe(tensor);
    protobuf::Writer writer(message);
    if (shards_.size() > 1) writer.add_uint64(entry_field::shard, shards_.size() - 1);
    if (shard.size() > 0) writer.add_uint64(entry_field::offset, shard.size());
    if (size > 0) writer.add_uint64(entry_field::size, size);
    auto crc = strings ? add_strings(shard, tensor, size)
                       : shard.add_tensor(tensor, name, CrcKind::crc32c);
    records_.push_back({std::move(key), std::move(message), std::move(crc)});
  }

  std::uint64_t shard_size_;
  std::vector<Segments> shards_ = std::vector<Segments>(1);
  std::vector<Record> records_;
};

}  // namespace

std::vector<OutputFile> lay_out_bundle(std::span<const Entry> entries, const std::string& name,
                                       std::uint64_t shard_size) {
  Bundle bundle(shard_size);
  for (const Entry& entry : entries) bundle.add(entry);
  return bundle.finish(name);
}

}  // namespace tensorgraft::tensorflow
