// Writes a distributed checkpoint: each chunk and each other value is an archive in a data file.

#include <algorithm>
#include <map>
#include <set>

#include "base/box.h"
#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/record.h"
#include "formats/shards.h"
#include "formats/torch/dcp_files.h"
#include "formats/torch/dcp_flatten.h"
#include "formats/torch/dcp_metadata.h"
#include "formats/torch/dcp_optimizer.h"
#include "formats/torch/dtypes.h"
#include "formats/torch/packing.h"
#include "formats/torch/torch.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

/// A rank that wants any part of a chunk reads all of it into memory.
constexpr std::uint64_t largest_new_chunk = 64 << 20;
/// Each file is one task on a cluster.
constexpr std::uint64_t usual_file_bytes = std::uint64_t{2} << 30;

/// Cuts a box that starts at `axis` into runs of its cells in C order.
void cut_into_runs(Box box, std::size_t axis, std::uint64_t bytes, std::vector<Box>& runs) {
  if (bytes <= largest_new_chunk) return runs.push_back(std::move(box));
  const std::int64_t length = box.size[axis];
  const std::uint64_t index_bytes = bytes / length;
  const auto step =
      static_cast<std::int64_t>(std::max<std::uint64_t>(largest_new_chunk / index_bytes, 1));
  for (; box.start[axis] < length; box.start[axis] += step) {
    box.size[axis] = std::min(step, length - box.start[axis]);
    cut_into_runs(box, axis + 1, index_bytes * box.size[axis], runs);
  }
}

class DataFiles {
 public:
  /// Without a `shard_size`, chunks stay in the files that `layout` has them in.
  DataFiles(const ChunkLayout& layout, std::uint64_t shard_size)
      : layout_(layout), shard_size_(shard_size) {
    for (const auto& [name, chunking] : layout) {
      for (const Chunking::Chunk& chunk : chunking.chunks) {
        if (keeps_file_of(chunk)) ranks_files_.insert(chunk.file);
      }
    }
  }

  void add_tensor(const Entry& entry, MetadataBuilder& metadata) {
    const auto add_chunk = [&](const Box& box, const std::string& file) {
      Builder builder(nullptr, false);
      const pickle::Value tensor = builder.plain(slice(entry.tensor, box), entry.name);
      metadata.add_chunk(box, add_to(file, [&](Segments& out) {
                           add_archive(out, {pickle::serialize(tensor), builder.storages()});
                         }));
    };
    const auto saved = layout_.find(entry.origin.view());
    if (saved != layout_.end() && saved->second.shape == entry.tensor.shape() &&
        entry.tensor.elements() > 0) {
      for (const Chunking::Chunk& chunk : saved->second.chunks) {
        const std::uint64_t bytes = Tensor::spec(entry.tensor.dtype(), chunk.box.size).bytes();
        add_chunk(chunk.box, keeps_file_of(chunk) ? chunk.file : file_for(bytes));
      }
      return;
    }
    std::vector<Box> runs;
    cut_into_runs(whole(entry.tensor.shape()), 0, entry.tensor.bytes(), runs);
    // They share a file, since a worker reads all of a tensor to verify any part of it.
    const std::string file = file_for(entry.tensor.bytes());
    for (const Box& run : runs) add_chunk(run, file);
  }

  using Append = std::function<void(Segments&)>;

  MetadataBuilder::Location add_value(const Append& append) {
    return add_to(files_.empty() ? file_for(0) : files_.begin()->first, append);
  }

  void move_to(WritePlan& plan) {
    for (auto& [name, segments] : files_)
      plan.files.push_back({name, Stage::data, std::move(segments)});
  }

 private:
  bool keeps_file_of(const Chunking::Chunk& chunk) const {
    return shard_size_ == 0 && chunk.file.ends_with(data_suffix);
  }

  std::string file_for(std::uint64_t bytes) {
    const std::uint64_t limit = shard_size_ > 0 ? shard_size_ : usual_file_bytes;
    for (;; ++number_) {
      std::string name = formatted("__{}_0{}", number_, data_suffix);
      if (!ranks_files_.contains(name) && !overfills_shard(files_[name].size(), bytes, limit))
        return name;
    }
  }

  MetadataBuilder::Location add_to(const std::string& file, const Append& append) {
    auto& [name, out] = *files_.try_emplace(file).first;
    const std::uint64_t offset = out.size();
    append(out);
    return {name, offset, out.size() - offset};
  }

  const ChunkLayout& layout_;
  std::uint64_t shard_size_;
  std::set<std::string_view> ranks_files_;
  std::map<std::string, Segments> files_;
  std::uint64_t number_ = 0;
};

/// Index first.
std::vector<std::string> distributed_files_in(const Path& folder) {
  std::vector<std::string> names = folder.list();
  std::erase_if(names, [&](const std::string& name) {
    return !(names_metadata(name) || name.ends_with(data_suffix)) ||
           folder.child(name).is_directory();
  });
  std::ranges::sort(names);
  std::ranges::stable_partition(names, names_metadata);
  return names;
}

WritePlan plan_distributed(const Checkpoint& checkpoint, const Destination& destination,
                           const SaveOptions& options) {
  WritePlan plan;
  const auto* tree = extras_of<TorchExtras>(checkpoint);
  Flattened flat =
      tree != nullptr ? flatten(checkpoint, *tree, options.weights_only, plan) : Flattened();
  const auto* own = extras_of<DistributedExtras>(checkpoint);
  const DistributedExtras& extras = own != nullptr ? *own : flat.nesting;
  plan.carries_extras |= own != nullptr;
  if (!extras.stored_values.empty()) doubt_renamed_weights(checkpoint, plan.concerns);

  DataFiles files(*extras.layout, options.shard_size);
  MetadataBuilder metadata;
  const auto path_of = [&](std::string_view name) {
    return extras.path_of(name, metadata.document());
  };
  for (const Entry& entry : checkpoint.entries()) {
    metadata.add_tensor(entry.name, path_of(entry.name), entry.tensor);
    files.add_tensor(entry, metadata);
  }
  const auto add_value = [&](const std::string& name, const DataFiles::Append& append) {
    if (checkpoint.find(name) != nullptr)
      throw invalid_argument("{} is the name of a tensor and of another value. Rename the tensor",
                             in_quotes(name));
    metadata.add_value(name, path_of(name), files.add_value(append));
  };
  for (const DistributedExtras::StoredValue& value : extras.stored_values)
    add_value(value.name, [&](Segments& out) { out.add_copy(value.item.archive()); });
  for (auto& value : flat.values)
    add_value(value.first, [&](Segments& out) { add_archive(out, std::move(value.second)); });
  files.move_to(plan);

  const Amendment link = [&](std::span<Entry> entries) { link_slots(entries, extras); };
  plan.files.push_back({std::string(metadata_name), Stage::index});
  plan.files.back().segments.add_literal(
      metadata.finish(record_of(checkpoint.entries(), nullptr, link)));
  plan.old_files = distributed_files_in(destination.directory);
  return plan;
}

Destination distributed_folder(const Path& path, const Checkpoint& /*checkpoint*/,
                               const SaveOptions& /*options*/) {
  // The metadata stands for its folder, as it does when it is read.
  return {.directory = path.name() == metadata_name ? path.parent() : path,
          .name = std::string(metadata_name),
          .is_folder = true,
          .is_bare = true};
}

}  // namespace

FormatWriter dcp_writer() {
  return {.name = dcp_format_name,
          .extensions = {},
          // A load copies each chunk into a plain tensor, which a quantized one does not allow.
          .holds = [](DType dtype) { return has_dtype(dtype) && !name_of(dtype).starts_with('q'); },
          .destination = distributed_folder,
          .plan = plan_distributed,
          // Any other job on such a folder is mostly there to make one file of it.
          .is_default_for =
              [](const Checkpoint& checkpoint) {
                return checkpoint.traits().is_warm_start &&
                       extras_of<DistributedExtras>(checkpoint) != nullptr;
              }};
}

}  // namespace tensorgraft::torch
