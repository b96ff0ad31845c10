// Writes a distributed checkpoint: each chunk and each other value is an archive in a data file.

#include <algorithm>
#include <functional>

#include "base/box.h"
#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/record.h"
#include "formats/shards.h"
#include "formats/torch/dcp/files.h"
#include "formats/torch/dcp/flatten.h"
#include "formats/torch/dcp/metadata.h"
#include "formats/torch/dcp/optimizer.h"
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

/// Cuts a box of `bytes` into runs of its cells in C order. It has one index of each axis before
/// `axis`, and all of the others.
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

std::vector<Box> chunks_of(const Entry& entry, const ChunkLayout& layout) {
  const auto saved = layout.find(entry.origin.view());
  if (saved != layout.end() && saved->second.shape == entry.tensor.shape() &&
      entry.tensor.elements() > 0)
    return saved->second.chunks;
  std::vector<Box> runs;
  cut_into_runs(whole(entry.tensor.shape()), 0, entry.tensor.bytes(), runs);
  return runs;
}

/// Fills one data file after another. All chunks of a tensor go into one file: a job that reads any
/// part of a tensor fetches and verifies all of it, and would do so again for each file.
class DataFiles {
 public:
  using Append = std::function<void(Segments&)>;

  DataFiles(std::vector<OutputFile>& files, std::uint64_t limit) : files_(files), limit_(limit) {}

  void make_room(std::uint64_t bytes) {
    if (files_.empty() || overfills_shard(files_.back().segments.size(), bytes, limit_))
      files_.push_back({formatted("__{}_0{}", files_.size(), data_suffix), Stage::data});
  }

  /// The result is valid until the next make_room().
  MetadataBuilder::Location add(const Append& append) {
    OutputFile& file = files_.back();
    const std::uint64_t offset = file.segments.size();
    append(file.segments);
    return {file.name, offset, file.segments.size() - offset};
  }

 private:
  std::vector<OutputFile>& files_;
  std::uint64_t limit_;
};

void append_chunk(const Entry& entry, const Box& box, Segments& out) {
  const Tensor chunk = element_count(box.size) > 0 ? slice(entry.tensor, box)
                                                   : zeros(entry.tensor.dtype(), box.size);
  Builder builder(nullptr, false);
  const pickle::Value root = builder.plain(chunk, entry.name);
  add_archive(out, {pickle::serialize(root), builder.storages()});
}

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
  if (!extras.stored_values.empty()) check_renamed_weights(checkpoint, plan.concerns);

  DataFiles files(plan.files, options.shard_size > 0 ? options.shard_size : usual_file_bytes);
  MetadataBuilder metadata;
  const auto path_of = [&](std::string_view name) {
    return extras.path_of(name, metadata.document());
  };
  for (const Entry& entry : checkpoint.entries()) {
    metadata.add_tensor(entry.name, path_of(entry.name), entry.tensor);
    files.make_room(entry.tensor.bytes());
    for (const Box& box : chunks_of(entry, *extras.layout))
      metadata.add_chunk(box, files.add([&](Segments& out) { append_chunk(entry, box, out); }));
  }
  const auto add_value = [&](const std::string& name, const DataFiles::Append& append) {
    if (checkpoint.find(name) != nullptr)
      throw invalid_argument("{} is the name of a tensor and of another value. Rename the tensor",
                             in_quotes(name));
    files.make_room(0);
    metadata.add_value(name, path_of(name), files.add(append));
  };
  ValueReader values;
  for (const DistributedExtras::StoredValue& value : extras.stored_values)
    add_value(value.name, [&](Segments& out) { out.add_copy(values.bytes_of(value.item)); });
  for (auto& value : flat.values)
    add_value(value.first, [&](Segments& out) { add_archive(out, std::move(value.second)); });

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
          .holds = [](DType dtype) { return has_dtype(dtype) && !is_quantized_dtype(dtype); },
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
