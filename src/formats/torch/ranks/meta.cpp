// Meta's Llama releases: consolidated.NN.pth for each tensor rank, and params.json.

#include <algorithm>
#include <array>

#include "base/names.h"
#include "base/text.h"
#include "codec/json.h"
#include "formats/torch/ranks/ranks.h"
#include "formats/torch/ranks/tensor_parallel.h"

namespace tensorgraft::torch {
namespace {

constexpr std::string_view consolidated_pattern = "consolidated.#.pth";
constexpr std::string_view params_name = "params.json";

constexpr auto cut_by_rows =
    std::to_array<std::string_view>({"wq", "wk", "wv", "w1", "w3", "output"});
constexpr auto cut_by_columns = std::to_array<std::string_view>({"wo", "w2"});

std::string_view layer_kind_of(std::string_view name) {
  return name.ends_with(".weight") ? last_segment(parent_of(name, separator), separator) : "";
}

/// What one file and its params.json show of the whole model.
struct MetaSizes {
  MetaSizes(const Path& path, std::span<const Entry> entries) {
    const auto queries = std::ranges::find(
        entries, "wq", [](const Entry& entry) { return layer_kind_of(entry.name); });
    if (queries == entries.end() || queries->tensor.shape().size() != 2 ||
        queries->tensor.elements() == 0)
      return;
    width = queries->tensor.shape()[1];
    std::int64_t rows = width;
    if (const Path file = path.sibling(params_name); file.is_file()) {
      within_file(file.text(), [&] {
        const Json params = Json::read_file(*file.open());
        const auto number = [&](std::string_view key) {
          return params.find(key) != nullptr
                     ? std::clamp<std::int64_t>(params.at(key).integer(), 0, 1 << 30)
                     : 0;
        };
        key_heads = number("n_kv_heads");
        if (number("head_dim") > 0) rows = number("head_dim") * number("n_heads");
      });
    }
    const std::int64_t own = queries->tensor.shape()[0];
    if (rows >= own && rows % own == 0) ranks = rows / own;
  }

  /// Each is 0 where it is not known.
  std::int64_t ranks = 0;
  std::int64_t width = 0;
  std::int64_t key_heads = 0;
};

void add_meta_tensor(RankedTensor tensor, const MetaSizes& sizes, Pieces& pieces) {
  const std::string_view kind = layer_kind_of(tensor.name);
  const Shape& shape = tensor.parts[0].shape();
  const std::int64_t ranks = std::ssize(tensor.parts);
  if ((kind == "wk" || kind == "wv") && sizes.key_heads > 0 && ranks > sizes.key_heads) {
    // With more ranks than heads, neighbours have copies of one head.
    std::vector<Tensor> heads;
    for (std::int64_t head = 0; head < sizes.key_heads; ++head)
      heads.push_back(tensor.parts[head * ranks / sizes.key_heads]);
    pieces.add_along(tensor.name, 0, heads);
  } else if (kind == "tok_embeddings" && shape.size() == 2) {
    // Llama 1 and 2 cut the width, and Llama 3 the tokens.
    pieces.add_along(tensor.name, shape[1] == sizes.width ? 0 : 1, tensor.parts);
  } else if (is_among(kind, cut_by_rows) || is_among(kind, cut_by_columns)) {
    pieces.add_along(tensor.name, is_among(kind, cut_by_rows) ? 0 : 1, tensor.parts);
  } else {
    add_replicated(tensor, pieces);
  }
}

bool has_meta_files(std::span<const std::string> names) {
  return ranks_among(names, consolidated_pattern).size() > 1;
}

Contents join_meta(const Path& folder, std::span<const std::string> names, Damage& damage) {
  const RankNames files = ranks_among(names, consolidated_pattern);
  std::vector<std::vector<Entry>> ranks;
  for (const auto& [rank, name] : files)
    ranks.push_back(RankFile(folder.child(name), damage).entries());
  const Path first = folder.child(files.begin()->second);
  const MetaSizes sizes(first, ranks[0]);
  if (sizes.ranks == 0)
    throw unimplemented(
        "its files are not laid out as those of Meta's Llama 1 to 3, whose ranks are joined");
  if (std::optional<Error> missing = missing_ranks(files, sizes.ranks)) throw std::move(*missing);
  Pieces pieces;
  for (RankedTensor& tensor : by_name(ranks)) add_meta_tensor(std::move(tensor), sizes, pieces);
  Contents model = joined_model(pieces, folder, "Meta's Llama", sizes.ranks, damage);
  model.traits.settings = meta_settings_beside(first, model.traits.notes);
  return model;
}

void note_one_meta_rank(const Path& path, const ObjectTree& /*tree*/, Contents& file) {
  const std::optional<Shape> rank = numbers_in(path.name(), consolidated_pattern);
  if (!rank) return;
  std::int64_t ranks = 0;
  try {
    ranks = MetaSizes(path, file.entries).ranks;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a note says that it is not read.
  }
  if (ranks < 2 && rank->front() == 0 && !path.sibling("consolidated.01.pth").is_file()) return;
  for (Entry& entry : file.entries) {
    if (entry.tensor.shape().size() > 1) mark_as_piece(entry);
  }
  note_one_rank(file, "a model of Meta's",
                ranks > 1 ? formatted("consolidated.00.pth to consolidated.{:02}.pth", ranks - 1)
                          : "all files consolidated.*.pth");
}

}  // namespace

RankLayout meta_layout() { return {has_meta_files, join_meta, note_one_meta_rank}; }

SettingsPtr meta_settings_beside(const Path& path, std::vector<std::string>& notes) {
  const Path params = path.sibling(params_name);
  if (!path.name().starts_with("consolidated") || !params.is_file()) return nullptr;
  try {
    return settings_in(Json::read_file(*params.open()), params.name());
  } catch (const Error& error) {
    notes.push_back(formatted("{} is not read: {}", printable(params.text()), error.cause()));
    return nullptr;
  }
}

}  // namespace tensorgraft::torch
