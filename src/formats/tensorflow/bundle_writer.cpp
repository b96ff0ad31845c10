#include "formats/tensorflow/bundle_writer.h"

#include <algorithm>
#include <map>

#include "base/arena.h"
#include "base/errors.h"
#include "base/units.h"
#include "codec/protobuf.h"
#include "codec/sstable.h"
#include "formats/shards.h"
#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/linking.h"
#include "formats/tensorflow/object_graph.h"
#include "formats/tensorflow/protos.h"
#include "formats/tensorflow/tensorflow.h"
#include "tensor/kinds.h"

namespace tensorgraft::tensorflow {
namespace {

/// One key of the index. Its checksum, which is the message's last field, is added once known.
struct IndexRecord {
  std::string_view key;
  std::string_view message;
  std::shared_ptr<const PendingCrc> crc;
};

std::string entry_message_of(const Tensor& tensor) {
  std::string message;
  protobuf::Writer writer(message);
  writer.add_int32(entry_field::dtype, number_of(tensor.dtype()).value_or(0));
  writer.add_message(entry_field::shape, encode_shape(tensor.shape()));
  return message;
}

std::string header_of(std::size_t shard_count, const std::string& record) {
  std::string version;
  protobuf::Writer(version).add_int32(1, 1);
  std::string header;
  protobuf::Writer writer(header);
  writer.add_uint64(header_field::shard_count, shard_count);
  writer.add_message(header_field::version, version);
  if (!record.empty()) writer.add_string(header_field::record, record);
  return header;
}

std::string index_of(std::span<const IndexRecord> records) {
  sstable::Writer table;
  std::string value;
  for (const IndexRecord& record : records) {
    value = record.message;
    if (record.crc) {
      protobuf::Writer(value).add_fixed32(entry_field::crc, sstable::mask_crc(record.crc->value));
    }
    table.add(record.key, value);
  }
  return table.finish();
}

/// Where a tensor's bytes lie, if they are just as a bundle stores them and have its checksum.
const Extent* as_in_a_bundle(const Tensor& tensor) {
  const Extent* run =
      holds_strings(tensor.dtype()) ? extent_of_strings(tensor) : tensor.impl().run();
  const bool fits = run != nullptr && !run->decoder && run->checksum &&
                    run->checksum->kind == CrcKind::crc32c && run->range.size > 0;
  return fits ? run : nullptr;
}

class BundleLayout {
 public:
  BundleLayout(std::span<const Entry> entries, const SaveOptions& options)
      : options_(options), linkable_(options.link ? entries : std::span<const Entry>()) {
    records_.reserve(entries.size() + 1);
  }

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
    std::string message = entry_message_of(entry.tensor);
    for (const Partition& partition : entry.partitions) {
      if (element_count(partition.box.size) == 0) continue;
      protobuf::Writer(message).add_message(entry_field::slices, encode_slice(partition));
      add_data(texts_->keep(slice_key(entry.name, partition)), slice(entry.tensor, partition.box),
               entry.name);
    }
    records_.push_back({entry.name, texts_->keep(message), nullptr});
  }

  void finish(const std::string& name, const std::string& record, WritePlan& plan) {
    if (options_.link) note_links(plan.notes);
    if (shards_.empty()) shards_.push_back({"", Stage::data});
    for (std::size_t i = 0; i < shards_.size(); ++i) {
      shards_[i].name = ShardName{name + std::string(data_suffix), i, shards_.size()}.text();
      plan.files.push_back(std::move(shards_[i]));
    }
    records_.push_back({"", texts_->keep(header_of(shards_.size(), record)), nullptr});
    std::ranges::sort(records_, {}, &IndexRecord::key);
    // Checksums have a fixed width, so the index has its size before they are known.
    const std::uint64_t size = index_of(records_).size();
    plan.files.push_back({name + std::string(index_suffix), Stage::index});
    plan.files.back().segments.add_computed(
        size, [records = std::move(records_), texts = texts_] { return index_of(records); });
  }

 private:
  struct Location {
    std::size_t shard;
    std::uint64_t offset;
    std::uint64_t size;
    std::shared_ptr<const PendingCrc> crc;
  };

  void add_data(std::string_view key, const Tensor& tensor, std::string_view name) {
    const Extent* stored = options_.link ? as_in_a_bundle(tensor) : nullptr;
    const bool links = stored != nullptr && linkable_.contains(*stored->range.source);
    if (stored != nullptr && !links) copied_bytes_ += stored->range.size;
    Location location = links ? link(*stored) : write(tensor, name);
    std::string message = entry_message_of(tensor);
    protobuf::Writer writer(message);
    if (location.shard > 0) writer.add_uint64(entry_field::shard, location.shard);
    if (location.offset > 0) writer.add_uint64(entry_field::offset, location.offset);
    if (location.size > 0) writer.add_uint64(entry_field::size, location.size);
    records_.push_back({key, texts_->keep(message), std::move(location.crc)});
  }

  Location write(const Tensor& tensor, std::string_view name) {
    const bool strings = holds_strings(tensor.dtype());
    const std::uint64_t size = strings ? stored_size_of_strings(tensor) : tensor.bytes();
    if (!written_ ||
        overfills_shard(shards_[*written_].segments.size(), size, options_.shard_size)) {
      written_ = shards_.size();
      shards_.push_back({"", Stage::data});
    }
    Segments& shard = shards_[*written_].segments;
    return {*written_, shard.size(), size,
            strings ? add_strings(shard, tensor, size)
                    : shard.add_tensor(tensor, name, CrcKind::crc32c)};
  }

  /// The bytes are not read, so they keep their old checksum, for whoever reads them to check.
  Location link(const Extent& extent) {
    const auto& [file, offset, size] = extent.range;
    const auto [known, is_new] = linked_.emplace(file.get(), shards_.size());
    if (is_new) shards_.push_back({.name = "", .stage = Stage::data, .linked = file});
    linked_bytes_ += size;
    const auto crc = std::make_shared<PendingCrc>();
    crc->kind = CrcKind::crc32c;
    crc->value = extent.checksum.value_or(Checksum()).value;
    return {known->second, offset, size, crc};
  }

  void note_links(std::vector<std::string>& notes) const {
    if (copied_bytes_ > 0) {
      notes.push_back(formatted(
          "{} are copied and not linked, as their data files also hold values that the output must "
          "not have, such as those of dropped weights",
          human_bytes(copied_bytes_)));
    } else if (linked_.empty()) {
      throw invalid_argument(
          "there is nothing to link: --link needs tensors that lie unchanged in the data files of "
          "a TensorFlow checkpoint");
    }
    std::uint64_t bytes = 0;
    for (const auto& [file, shard] : linked_) bytes += file->size();
    if (bytes <= linked_bytes_) return;
    notes.push_back(formatted(
        "the linked data files still hold {} that the output does not use, such as optimizer "
        "state, or a tensor as it was before a cast. Convert without --link to be rid of that",
        human_bytes(bytes - linked_bytes_)));
  }

  const SaveOptions& options_;
  LinkableFiles linkable_;
  std::vector<OutputFile> shards_;
  /// The shard that takes new bytes.
  std::optional<std::size_t> written_;
  /// By file, its shard.
  std::map<const Source*, std::size_t> linked_;
  std::uint64_t linked_bytes_ = 0;
  std::uint64_t copied_bytes_ = 0;
  std::vector<IndexRecord> records_;
  std::shared_ptr<Arena> texts_ = std::make_shared<Arena>();
};

}  // namespace

void lay_out_bundle(std::span<const Entry> entries, const std::string& name,
                    const SaveOptions& options, WritePlan& plan) {
  BundleLayout bundle(entries, options);
  for (const Entry& entry : entries) bundle.add(entry);
  Amendment amend;
  if (std::optional<ObjectGraph> graph = object_graph_in(entries))
    amend = [graph = std::move(*graph)](std::span<Entry> read) { describe_by_graph(graph, read); };
  bundle.finish(name, record_of(entries, nullptr, amend), plan);
}

}  // namespace tensorgraft::tensorflow
