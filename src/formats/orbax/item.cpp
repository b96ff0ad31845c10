#include "formats/orbax/item.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/box.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/orbax/chunks.h"
#include "formats/orbax/key_value.h"
#include "formats/pytree_msgpack.h"
#include "formats/reader.h"

namespace tensorgraft::orbax {
namespace {

using pytree::Leaf;

/// Looking for a chunk takes time even if it is not there, so only this many may be absent from an
/// item, and this many more for each of its arrays.
constexpr std::int64_t absent_chunks_allowance = 1 << 14;
constexpr std::int64_t absent_chunks_per_array = 1 << 10;
constexpr std::uint64_t largest_zarr_metadata = 1 << 20;

/// The types of `_METADATA` that stand for None or an empty container.
constexpr auto empty_types =
    std::to_array<std::string_view>({"None", "Dict", "List", "Tuple", "NamedTuple"});

/// Those of Orbax's own arrays. A program's own type may be stored as an array, or in any other
/// way.
constexpr auto array_types = std::to_array<std::string_view>({"jax.Array", "np.ndarray", "scalar"});

/// One entry of `_METADATA`.
struct ListedLeaf {
  explicit ListedLeaf(const Json& entry) {
    for (const Json& item : entry.at("key_metadata").array())
      keys.push_back(item.at("key").scalar_text());
    const Json& value = entry.at("value_metadata");
    type = value.at("value_type").string();
    is_in_zarr = type != "string" && !value.is_set("skip_deserialize");
  }

  bool is_empty() const { return is_among(type, empty_types); }
  bool is_array() const { return is_among(type, array_types); }

  std::vector<std::string> keys;
  std::string type;
  bool is_in_zarr;
};

struct TreeMetadata {
  explicit TreeMetadata(const Path& file) {
    within_file(file.text(), [&] {
      const Json root = Json::read_file(*file.open());
      for (const Json& entry : root.at("tree_metadata").object()) leaves.emplace_back(entry);
      stores_all_chunks = root.is_set("store_array_data_equal_to_fill_value");
      uses_ocdbt = root.is_set("use_ocdbt");
      uses_zarr3 = root.is_set("use_zarr3");
    });
  }

  std::vector<ListedLeaf> leaves;
  bool stores_all_chunks = false;
  bool uses_ocdbt = false;
  bool uses_zarr3 = false;
};

bool has_aggregate(const Path& folder) {
  const Path file = folder.child(aggregate_name);
  return file.is_file() && pytree::starts_like_msgpack(Candidate(file).head);
}

/// Orbax stores a Python number as an array now, so one in an old file counts as that too.
void make_number_an_array(Leaf& leaf) {
  const auto scalar = [&](DType dtype, auto value) {
    const auto owner = std::make_shared<const decltype(value)>(value);
    leaf.value = Tensor::from_memory(dtype, {}, owner.get(), owner);
  };
  if (const auto* flag = std::get_if<bool>(&leaf.value)) return scalar(DType::boolean, *flag);
  if (const auto* real = std::get_if<double>(&leaf.value)) return scalar(DType::float64, *real);
  if (const auto* integer = std::get_if<std::int64_t>(&leaf.value)) scalar(DType::int64, *integer);
}

class ItemReader {
 public:
  ItemReader(const Path& folder, const std::string& prefix, Items& items, Damage& damage)
      : folder_(folder), prefix_(prefix), items_(items), damage_(damage) {}

  void read(bool is_finished) {
    const Path metadata_file = folder_.child(tree_metadata_name);
    std::optional<TreeMetadata> metadata;
    if (metadata_file.is_file()) metadata.emplace(metadata_file);
    const bool is_old = has_aggregate(folder_);
    if (!metadata && !is_old) throw missing_file(metadata_file);
    const bool is_ocdbt = (metadata && metadata->uses_ocdbt) ||
                          folder_.child(manifest_name).is_file() ||
                          folder_.child("ocdbt.process_0").is_directory();
    // A tree without arrays has no database.
    if (!metadata || std::ranges::any_of(metadata->leaves, &ListedLeaf::is_in_zarr))
      store_ = is_ocdbt ? ocdbt_in(folder_) : files_in(folder_);
    zarr_name_ = metadata && metadata->uses_zarr3 ? "/zarr.json" : "/.zarray";
    may_lack_chunks_ = is_finished && !(metadata && metadata->stores_all_chunks);

    std::vector<Leaf> aggregated;
    if (is_old) aggregated = read_aggregate();
    if (metadata) {
      add_listed(metadata->leaves, aggregated);
    } else {
      for (Leaf& leaf : aggregated) add_aggregated(std::move(leaf));
    }
    for (const SourcePtr& file : files_) items_.file_bytes += file->size();
    if (!is_ocdbt && !incomplete_.empty()) {
      items_.notes.push_back(
          "chunks of these have no file, and are read as zeros, as Orbax reads them: " +
          some_of(incomplete_));
    }
  }

 private:
  std::string full_name(std::string_view name) const {
    if (name.size() > limits::name_bytes) throw limit_exceeded("a name is too long");
    return child_of(prefix_, name, pytree::separator);
  }

  std::vector<Leaf> read_aggregate() {
    const SourcePtr file = folder_.child(aggregate_name).open();
    files_.insert(file);
    return pytree::read_msgpack(file, damage_);
  }

  void add_aggregated(Leaf leaf) {
    leaf.name = full_name(leaf.name);
    if (const std::optional<std::string_view> path = pytree::placeholder_in(leaf))
      return add_array(leaf.name, std::string(*path));
    make_number_an_array(leaf);
    items_.leaves.push_back(std::move(leaf));
  }

  void add_listed(std::span<const ListedLeaf> listed, std::span<const Leaf> aggregated) {
    std::map<std::string_view, const Leaf*> small;
    for (const Leaf& leaf : aggregated) {
      if (!pytree::placeholder_in(leaf)) small.emplace(leaf.name, &leaf);
    }
    for (const ListedLeaf& leaf : listed) {
      const std::string path = joined(leaf.keys, "/");
      const std::string name = full_name(path);
      if (const auto found = small.find(path); found != small.end()) {
        add_aggregated(*found->second);
      } else if (const std::string stem = joined(leaf.keys, ".");
                 leaf.is_in_zarr && (leaf.is_array() || store_(stem + zarr_name_))) {
        add_array(name, stem);
      } else if (leaf.is_array()) {
        damage_.lose(name, not_found("its value should be in this file, but is missing")
                               .in_file(folder_.child(aggregate_name).text()));
      } else if (!leaf.is_empty()) {
        items_.leaves.push_back({name});
      }
    }
  }

  /// `path` is what the array's keys start with.
  void add_array(const std::string& name, const std::string& path) {
    if (const auto [first, is_new] = names_by_path_.emplace(path, name); !is_new) {
      items_.notes.push_back(
          formatted("Orbax stored {} and {} in one place, so one has the other's values",
                    in_quotes(first->second), in_quotes(name)));
    }
    damage_.attempt(folder_.text(), name, [&] {
      std::optional<ZarrArray> array = read_zarr_metadata(path);
      if (!array) return items_.leaves.push_back({name});
      array->fills_with_zeros &= may_lack_chunks_;
      items_.leaves.push_back(
          {name, chunked_tensor(*array, find_chunks(*array, name, path), name)});
    });
  }

  std::optional<ZarrArray> read_zarr_metadata(const std::string& path) const {
    const std::optional<SourceRange> range = store_(path + zarr_name_);
    if (!range) {
      throw not_found("{} is missing, so the save or the copy is not complete",
                      in_quotes(path + zarr_name_));
    }
    return within_file(range->source->name(), [&] {
      if (range->size > largest_zarr_metadata) throw data_loss("its zarr metadata is too long");
      return parse_zarr(Json::parse(range->source->read_string(range->offset, range->size)));
    });
  }

  StoredChunks find_chunks(const ZarrArray& array, const std::string& name,
                           const std::string& path) {
    const Shape grid = grid_of(array.shape, array.stored_shape());
    const std::int64_t count = element_count(grid);
    absent_chunks_left_ += absent_chunks_per_array;
    StoredChunks chunks;
    Shape index(grid.size());
    for (std::int64_t number = 0; number < count; ++number, advance(index, grid)) {
      const std::string key = child_of(path, array.key_of(index), '/');
      if (const std::optional<SourceRange> range = store_(key)) {
        damage_.require(*range, name);
        files_.insert(range->source);
        chunks.emplace(number, *range);
      } else if (!array.fills_with_zeros) {
        throw missing_chunk().with_hint("Its key is " + in_quotes(key));
      } else if (--absent_chunks_left_ < 0) {
        throw limit_exceeded("too many of its chunks are not stored");
      }
    }
    if (std::ssize(chunks) < count) incomplete_.push_back(name);
    return chunks;
  }

  const Path& folder_;
  const std::string& prefix_;
  Items& items_;
  Damage& damage_;

  KeyValueStore store_;
  std::string zarr_name_;
  bool may_lack_chunks_ = false;
  std::int64_t absent_chunks_left_ = absent_chunks_allowance;
  std::set<SourcePtr> files_;
  std::map<std::string, std::string> names_by_path_;
  std::vector<std::string> incomplete_;
};

}  // namespace

bool is_item(const Path& folder) {
  return folder.child(tree_metadata_name).is_file() || folder.child(manifest_name).is_file() ||
         has_aggregate(folder);
}

void read_item(const Path& folder, const std::string& prefix, bool is_finished, Items& items,
               Damage& damage) {
  ItemReader(folder, prefix, items, damage).read(is_finished);
}

bool holds_arrays(const Path& folder) {
  if (!folder.child(tree_metadata_name).is_file()) return true;
  try {
    const TreeMetadata metadata(folder.child(tree_metadata_name));
    return std::ranges::any_of(
        metadata.leaves, [](const ListedLeaf& leaf) { return leaf.is_in_zarr || leaf.is_array(); });
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
    return true;
  }
}

}  // namespace tensorgraft::orbax
