#include "embeddings/find/side_rows.h"

#include <algorithm>

#include "base/box.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/tfra_files.h"
#include "embeddings/find/join.h"
#include "embeddings/manifest.h"
#include "tensor/kinds.h"

namespace tensorgraft::embeddings {
namespace {

/// The fields of `--side-table`.
struct RowFormat {
  std::optional<std::int64_t> dim{};
  std::optional<std::int64_t> rows{};
  std::optional<DType> dtype{};
  std::optional<DType> keys{};

  void set(std::string_view fields) {
    for (const std::string_view field : split(fields, ',')) {
      const std::string_view name = trimmed(parent_of(field, '='));
      const std::string_view value = trimmed(last_segment(field, '='));
      const std::uint64_t number = parse_unsigned(value).value_or(0);
      // Larger numbers are mistakes, and their products could overflow.
      constexpr std::uint64_t widest = std::uint64_t{1} << 20;
      constexpr std::uint64_t longest = std::uint64_t{1} << 38;
      if (name == "dim" && number > 0 && number <= widest) {
        dim = number;
      } else if (name == "rows" && number > 0 && number <= longest) {
        rows = number;
      } else if (name == "dtype" && can_be_table(Tensor::spec(parse_dtype(value), {1, 32}))) {
        dtype = parse_dtype(value);
      } else if (name == "keys" && (value == "int32" || value == "int64")) {
        keys = parse_dtype(value);
      } else {
        throw invalid_argument(
            "--side-table takes dim=N, rows=N, dtype=DTYPE and keys=int32 or int64, not {}",
            in_quotes(field));
      }
    }
  }
};

/// The files of one shard or rank. A dense table has no keys.
struct ShardFiles {
  SourcePtr keys;
  SourcePtr values;
};

std::int64_t size_of(const SourcePtr& file) { return static_cast<std::int64_t>(file->size()); }
std::int64_t size_of(DType dtype) { return info(dtype).cell_bytes; }

SourcePtr open_shard(const Path& file) {
  if (!file.is_file())
    throw data_loss("a part is missing: there is no file {}", in_quotes(file.text()));
  return file.open();
}

std::vector<ShardFiles> tfra_shards(const SideTable& table) {
  std::optional<SideFileName> save;
  for (const std::string& file : table.files) {
    const std::optional<SideFileName> part = SideFileName::parse(file);
    if (part && save && (part->count != save->count || part->ranks != save->ranks)) {
      throw data_loss(
          "{} and {} are from saves with other numbers of parts. Remove the older files",
          in_quotes(save->file("keys")), in_quotes(file));
    }
    if (part) save = part;
  }
  if (!save)
    throw data_loss("{} has no files of {}", in_quotes(table.folder.text()), in_quotes(table.name));
  std::vector<ShardFiles> shards;
  for (save->rank = 0; save->rank < std::max<std::uint64_t>(save->ranks.value_or(1), 1);
       ++save->rank) {
    for (save->number = 1; save->number <= save->count; ++save->number) {
      shards.push_back({open_shard(table.folder.child(save->file("keys"))),
                        open_shard(table.folder.child(save->file("values")))});
    }
  }
  return shards;
}

std::vector<ShardFiles> easyrec_shards(const SideTable& table) {
  std::vector<ShardFiles> shards;
  for (std::int64_t rank = 0; rank < table.ranks; ++rank) {
    const auto open = [&](std::string_view extension) {
      return open_shard(
          table.folder.child(formatted("{}-part-{}.{}", table.name, rank, extension)));
    };
    shards.push_back(table.layout == SideTable::Layout::easyrec_keyed
                         ? ShardFiles{open("key"), open("val")}
                         : ShardFiles{nullptr, open("bin")});
  }
  return shards;
}

/// Throws unless the tensor fills the file.
Tensor whole_file(const SourcePtr& file, DType dtype, const Shape& shape) {
  const std::uint64_t bytes = Tensor::spec(dtype, shape).bytes();
  if (bytes != file->size()) {
    throw data_loss(
        "{} has {}, but {} {} takes {}. A file is cut short or missing, or --side-table is wrong",
        in_quotes(file->name()), counted(file->size(), "byte"), name_of(dtype), to_string(shape),
        counted(bytes, "byte"));
  }
  return stored(dtype, shape, std::make_shared<const Extent>(Extent{{file, 0, bytes}, {}}));
}

class SideTableReader {
 public:
  SideTableReader(const Variable& variable, RowFormat format, std::vector<Concern>& concerns)
      : name_(variable.name), layout_(variable.side->layout), format_(format), concerns_(concerns) {
    const bool is_tfra = layout_ == SideTable::Layout::tfra;
    shards_ = is_tfra ? tfra_shards(*variable.side) : easyrec_shards(*variable.side);
    if (is_tfra) return;
    format_.dtype = format_.dtype.value_or(DType::float32);
    format_.keys = format_.keys.value_or(DType::int64);
  }

  std::optional<Table> table() const {
    return layout_ == SideTable::Layout::easyrec_dense ? dense_table() : keyed_table();
  }

 private:
  /// Every rank has the same number of rows, so the last ids are padding. No file records the
  /// number of ranks, so a missing last rank shows only if both the width and the number of ids are
  /// given.
  std::optional<Table> dense_table() const {
    if (!format_.dim || !format_.rows) {
      return ask_for_format(
          "its width and its number of ids",
          {option("dim=DIM,rows=ROWS",
                  "DIM is its embedding_dim, and ROWS its num_buckets or hash_bucket_size")});
    }
    const std::int64_t ranks = std::ssize(shards_);
    const Shape shape{divide_up(*format_.rows, ranks), *format_.dim};
    std::vector<Tensor> parts;
    for (const ShardFiles& shard : shards_)
      parts.push_back(whole_file(shard.values, format_.dtype.value_or(DType::float32), shape));
    return Table{.name = name_,
                 .rows = slice_along(interleave(concatenate(parts, 0), ranks), 0, 0, *format_.rows),
                 .strategy = Strategy::mod,
                 .parts = ranks};
  }

  std::optional<Table> keyed_table() const {
    // The sizes prove int64 keys once the width is given. Narrower ones must be stated, since half
    // the true width would fit them too.
    const std::optional<DType> keys =
        format_.dim ? format_.keys.value_or(DType::int64) : format_.keys;
    std::optional<std::int64_t> dim = format_.dim;
    if (!dim && keys && format_.dtype) dim = dim_by_sizes(*keys, *format_.dtype);
    if (!keys || !dim || !format_.dtype) return ask_for_keyed_format();

    std::vector<Tensor> ids;
    std::vector<Tensor> rows;
    for (const ShardFiles& shard : shards_) {
      const std::int64_t count = size_of(shard.keys) / size_of(*keys);
      ids.push_back(as_int64(whole_file(shard.keys, *keys, {count})));
      rows.push_back(whole_file(shard.values, *format_.dtype, {count, *dim}));
    }
    if (layout_ == SideTable::Layout::easyrec_keyed) check_rank_count(ids);
    return Table{.name = name_,
                 .rows = concatenate(rows, 0),
                 .ids = concatenate(ids, 0),
                 .parts = std::ssize(shards_)};
  }

  /// At least 1, unless the table is empty. It need not fit exactly.
  std::optional<std::int64_t> dim_by_sizes(DType keys, DType dtype) const {
    const auto shard =
        std::ranges::find_if(shards_, [](const ShardFiles& one) { return one.keys->size() > 0; });
    if (shard == shards_.end()) return std::nullopt;
    const std::int64_t count = std::max<std::int64_t>(size_of(shard->keys) / size_of(keys), 1);
    return std::max<std::int64_t>(size_of(shard->values) / count / size_of(dtype), 1);
  }

  std::nullopt_t ask_for_keyed_format() const {
    const DType dtype = format_.dtype.value_or(DType::float32);
    const DType keys = format_.keys.value_or(DType::int64);
    std::vector<Choice::Option> options;
    if (const std::optional<std::int64_t> dim = dim_by_sizes(keys, dtype)) {
      options.push_back(
          option(formatted("dim={},dtype={}", *dim, name_of(dtype)),
                 formatted("its keys are {} and its values {}", name_of(keys), name_of(dtype))));
    }
    options.push_back(option(
        "dim=DIM,dtype=DTYPE",
        "DIM is its width, and DTYPE that of its values. Keys of int32 also need keys=int32"));
    return ask_for_format("its width and its dtype", std::move(options));
  }

  /// EasyRec puts a key on rank `key % ranks`, so a few keys show whether the files of the last
  /// rank are missing.
  void check_rank_count(std::span<const Tensor> ids) const {
    constexpr std::int64_t sample = 256;
    const std::int64_t ranks = std::ssize(ids);
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      std::vector<std::int64_t> keys(std::min(sample, ids[rank].elements()));
      slice_along(ids[rank], 0, 0, std::ssize(keys)).read(std::as_writable_bytes(std::span(keys)));
      if (std::ranges::all_of(keys,
                              [&](std::int64_t key) { return key < 0 || key % ranks == rank; }))
        continue;
      concerns_.push_back({.check = {"piece",
                                     {name_},
                                     formatted("its keys are not spread as over {}, so the files "
                                               "of a later rank seem to be missing",
                                               counted(ranks, "rank"))},
                           .when_accepted = "training had no more ranks"});
      return;
    }
  }

  Choice::Option option(std::string_view fields, std::string when) const {
    return {{formatted("--side-table {} {}", shell_word(escape_glob(name_)), fields)},
            std::move(when)};
  }

  std::nullopt_t ask_for_format(std::string_view lacking,
                                std::vector<Choice::Option> options) const {
    const std::string message = formatted(
        "the export would lack this table, whose files lie beside the checkpoint and do not record "
        "{}. Add {}",
        lacking, options.back().flags[0]);
    concerns_.push_back(
        {{"rows", {name_}, message}, std::move(options), "it is served from elsewhere"});
    return std::nullopt;
  }

  std::string name_;
  SideTable::Layout layout_;
  RowFormat format_;
  std::vector<ShardFiles> shards_;
  std::vector<Concern>& concerns_;
};

}  // namespace

void check_formats(std::span<const SideTableFormat> formats, std::span<const Variable> variables) {
  for (const SideTableFormat& format : formats) {
    RowFormat().set(format.fields);
    const auto selects_any = [&](std::string_view glob) {
      return std::ranges::any_of(variables, [&](const Variable& one) {
        return one.side != nullptr && one.is_named_by(glob);
      });
    };
    if (const auto part = unmatched_part(format.glob, selects_any)) {
      throw not_found("--side-table {} matches no table that lies beside the checkpoint",
                      shell_word(*part));
    }
  }
}

std::optional<Table> open_side_table(const Variable& variable,
                                     std::span<const SideTableFormat> formats,
                                     std::vector<Concern>& concerns) {
  RowFormat format;
  for (const SideTableFormat& stated : formats) {
    if (variable.is_named_by(stated.glob)) format.set(stated.fields);
  }
  return SideTableReader(variable, format, concerns).table();
}

}  // namespace tensorgraft::embeddings
