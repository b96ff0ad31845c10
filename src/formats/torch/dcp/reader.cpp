// torch.distributed.checkpoint: a pickled `.metadata`, and data files in which every chunk of a
// tensor is a whole torch.save archive, or else in which one safetensors file holds all chunks.

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "formats/embedded.h"
#include "formats/torch/dcp/files.h"
#include "formats/torch/dcp/optimizer.h"
#include "formats/torch/dcp/values.h"
#include "formats/torch/dtypes.h"
#include "formats/torch/tensors.h"
#include "formats/torch/torch.h"
#include "formats/torch/tree.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

/// One for all ranks, or else one for each.
std::vector<Path> metadata_files(const Path& folder) {
  if (folder.child(metadata_name).is_file()) return {folder.child(metadata_name)};
  std::vector<Path> files;
  for (const std::string& name : folder.list()) {
    if (names_metadata(name)) files.push_back(folder.child(name));
  }
  return files;
}

class Folder {
 public:
  Folder(Path path, Damage& damage) : path_(std::move(path)), damage_(damage) {}

  void add_metadata(const SourcePtr& file) {
    pickle::Document document;
    Cursor cursor({file, 0, file->size()});
    const Value metadata = pickle::parse(cursor, document);
    Locations locations;
    std::map<std::string_view, Value> value_locations;
    const std::span<const Value> stored = dict_of(metadata.at("storage_data"));
    for (std::size_t i = 0; i < stored.size(); i += 2) {
      const std::optional<Value> offset = stored[i].find("offset");
      if (offset && offset->has_items())
        locations[{std::string(stored[i].at("fqn").text()), shape_in(*offset)}] = stored[i + 1];
      else
        value_locations[stored[i].at("fqn").text()] = stored[i + 1];
    }
    const std::span<const Value> listed = dict_of(metadata.at("state_dict_metadata"));
    for (std::size_t i = 0; i < listed.size(); i += 2) {
      const std::string name(listed[i].text());
      if (listed[i + 1].name() == "TensorStorageMetadata") {
        within_tensor(name, [&] { add_tensor(name, listed[i + 1], locations); });
      } else if (value_locations.contains(name) && others_.insert(name).second) {
        damage_.attempt(path_.text(), name, [&] {
          extras_->stored_values.push_back({name, item_at(value_locations.at(name))});
        });
      }
    }
    const std::optional<Value> paths = metadata.find("planner_data");
    for (std::size_t i = 1; paths && paths->is(Type::dict) && i < paths->items().size(); i += 2)
      extras_->add_path((*paths)[i]);
    if (const std::optional<Value> record = metadata.find(record_name)) record_ = record->text();
  }

  Contents finish() {
    std::vector<Entry> entries;
    std::string weights_node;
    const auto layout = std::make_shared<ChunkLayout>();
    for (const std::string& name : order_) {
      if (damage_.has_lost(name)) continue;
      Chunked& chunked = tensors_.at(name);
      std::vector<Piece> pieces;
      for (const auto& [start, tensor] : chunked.chunks) pieces.push_back({start, tensor});
      const Tensor tensor = within_tensor(
          name, [&] { return mosaic(chunked.dtype, chunked.shape, std::move(pieces)); });
      layout->emplace(name, chunked.chunking());
      entries.push_back({.name = name, .tensor = tensor, .origin = name});
      const std::string top = name.substr(0, name.find(separator));
      if (weights_node.empty() && top != name && is_weights_key(top)) weights_node = top;
    }
    // A bare model may have a child called "model" too.
    if (others_.empty() && std::ranges::none_of(order_, names_torch_slot)) weights_node.clear();
    extras_->node_of_weights = weights_node;
    extras_->layout = layout;
    Contents contents{std::move(entries),
                      {.format = std::string(dcp_format_name),
                       .description = "PyTorch, distributed",
                       .path = path_.text(),
                       .extras = extras_},
                      {[extras = extras_](std::span<Entry> all) { link_slots(all, *extras); }}};
    contents.add_record(record_, damage_);
    return contents;
  }

 private:
  using Locations = std::map<std::pair<std::string, Shape>, Value>;

  struct Chunked {
    DType dtype;
    Shape shape;
    /// By their starts.
    std::map<Shape, Tensor> chunks{};
    std::map<Shape, Shape> empty_chunks{};

    Chunking chunking() const {
      Chunking all{shape};
      for (const auto& [start, tensor] : chunks) all.chunks.push_back({start, tensor.shape()});
      for (const auto& [start, size] : empty_chunks) {
        if (!chunks.contains(start) && lies_within({start, size}, shape))
          all.chunks.push_back({start, size});
      }
      return all;
    }
  };

  static std::span<const Value> dict_of(Value value) {
    if (!value.is(Type::dict)) throw data_loss("the metadata is damaged");
    return value.items();
  }

  void add_tensor(const std::string& name, Value listed, const Locations& locations) {
    const Value properties = listed.at("properties")[pickle::state];
    const DType dtype =
        dtype_of_global(properties.is(Type::tuple) ? properties[0] : properties.at("dtype"));
    const auto [known, is_new] =
        tensors_.try_emplace(name, Chunked{dtype, shape_in(listed.at("size"))});
    if (is_new) order_.push_back(name);
    for (const Value chunk : listed.at("chunks").items()) {
      const Box box{shape_in(chunk.at("offsets")), shape_in(chunk.at("sizes"))};
      if (Tensor::spec(dtype, box.size).elements() == 0) {
        known->second.empty_chunks.emplace(box.start, box.size);
        continue;
      }
      const auto location = locations.find({name, box.start});
      if (location == locations.end())
        throw data_loss("the metadata does not say where {} is", to_string(box));
      std::map<Shape, Tensor>& chunks = known->second.chunks;
      if (chunks.contains(box.start)) continue;
      damage_.attempt(path_.text(), name, [&] {
        chunks.emplace(box.start,
                       chunk_at(item_at(location->second), name, Tensor::spec(dtype, box.size)));
      });
    }
  }

  /// The metadata does not name the format. For safetensors it gives the offset of the header that
  /// all chunks of the file share, and the length of the values alone.
  Tensor chunk_at(const StoredItem& item, const std::string& name, const Tensor& spec) {
    const SourceRange& range = item.range;
    const auto key = std::pair(range.source.get(), range.offset);
    if (!embedded_.contains(key) && range.size == spec.bytes() &&
        starts_safetensors(*range.source, range.offset)) {
      const std::vector<Entry> entries = within_file(range.source->name(), [&] {
        return read_safetensors(range.source, range.offset, damage_);
      });
      std::map<std::string, Tensor>& tensors = embedded_[key];
      for (const Entry& entry : entries) tensors.emplace(entry.name, entry.tensor);
    }
    const auto embedded = embedded_.find(key);
    if (embedded == embedded_.end()) {
      damage_.require(range, name);
      return chunk_tensor(spec, item, name);
    }
    // Each is taken once: of two chunks of one tensor in one file, torch writes only the later.
    const auto taken = embedded->second.extract(name);
    if (!taken)
      throw data_loss("a chunk of it is missing from the file").in_file(range.source->name());
    Tensor chunk = respelled(taken.mapped(), spec.dtype());
    if (chunk.dtype() != spec.dtype() || chunk.shape() != spec.shape())
      throw unlike_metadata(spec.dtype(), spec.shape()).in_file(range.source->name());
    return chunk;
  }

  static bool is_compressed(Value location) {
    const Value transforms = location.find("transform_descriptors").value_or(Value());
    if (!transforms.has_items() || transforms.items().empty()) return false;
    std::vector<std::string> names;
    for (const Value transform : transforms.items()) names.emplace_back(transform.text());
    // torch reads any minor version of an extension.
    if (names.size() == 1 && (names[0] + ".").starts_with("stream.zstd/1.")) return true;
    throw unimplemented("its chunks are encoded with {}, which cannot be read", some_of(names));
  }

  StoredItem item_at(Value location) {
    const Value relative_path = location.at("relative_path");
    const std::string name(relative_path.text());
    SourcePtr& file = files_[name];
    if (!file) {
      if (!is_plain_file_name(name))
        throw data_loss("the metadata names {}, which is not a file of its folder",
                        in_quotes(name));
      const Path path = path_.child(name);
      if (!path.is_file())
        throw not_found("this data file is missing. Gather the files of all ranks")
            .in_file(path.text());
      file = path.open();
    }
    return {{file, static_cast<std::uint64_t>(location.at("offset").integer()),
             static_cast<std::uint64_t>(location.at("length").integer())},
            is_compressed(location)};
  }

  Path path_;
  Damage& damage_;
  std::map<std::string, SourcePtr> files_;
  /// By file and offset, the safetensors chunks that no tensor has taken yet.
  std::map<std::pair<const Source*, std::uint64_t>, std::map<std::string, Tensor>> embedded_;
  std::map<std::string, Chunked> tensors_;
  std::vector<std::string> order_;
  std::set<std::string> others_;
  std::string record_;
  std::shared_ptr<DistributedExtras> extras_ = std::make_shared<DistributedExtras>();
};

std::optional<Path> locate_folder(const Candidate& candidate) {
  if (candidate.type == FileType::directory) {
    return metadata_files(candidate.path).empty() ? std::nullopt : std::optional(candidate.path);
  }
  const std::string name = candidate.path.name();
  const bool belongs = candidate.file && (name.ends_with(data_suffix) || names_metadata(name));
  return belongs ? std::optional(candidate.path.parent()) : std::nullopt;
}

Contents open_folder(const Candidate& located, Damage& damage) {
  const std::vector<Path> files = metadata_files(located.path);
  if (files.empty()) {
    throw not_found(
        "the distributed checkpoint has no .metadata. That hidden file is written last, "
        "and `cp *` leaves it behind");
  }
  Folder folder(located.path, damage);
  for (const Path& file : files)
    within_file(file.text(), [&] { folder.add_metadata(file.open()); });
  return folder.finish();
}

}  // namespace

FormatReader dcp_reader() { return {locate_folder, open_folder}; }

}  // namespace tensorgraft::torch
