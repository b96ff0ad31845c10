// Megatron-LM's `torch` format: a folder mp_rank_TT or mp_rank_TT_PPP for each tensor and pipeline
// rank. Each pipeline stage numbers its layers from 0.

#include <algorithm>
#include <array>
#include <utility>

#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/torch/ranks/ranks.h"
#include "formats/torch/ranks/tensor_parallel.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

using pickle::Value;

/// The names of Megatron Core's layers, and those of the legacy model.
constexpr auto column_parallel = std::to_array<std::string_view>(
    {"word_embeddings", "word_embeddings_for_head", "output_layer", "linear_qkv", "linear_q",
     "linear_kv", "linear_q_proj", "linear_q_up_proj", "linear_kv_up_proj", "query_key_value",
     "query", "key_value"});
constexpr auto widening = std::to_array<std::string_view>({"linear_fc1", "dense_h_to_4h"});
constexpr auto row_parallel =
    std::to_array<std::string_view>({"linear_proj", "linear_fc2", "dense_4h_to_h"});

struct MegatronRun {
  explicit MegatronRun(Value root) {
    const std::optional<Value> args = stated(root, "args");
    const auto number = [&](std::string_view key, std::int64_t otherwise) {
      const std::optional<Value> value = args ? stated(*args, key) : std::nullopt;
      return value ? value->integer() : otherwise;
    };
    is_stated = args.has_value();
    tensor_ranks = number("tensor_model_parallel_size", 1);
    stages = number("pipeline_model_parallel_size", 1);
    has_expert_ranks = number("expert_model_parallel_size", 1) > 1 ||
                       (number("num_experts", 0) > 0 &&
                        number("expert_tensor_parallel_size", tensor_ranks) != tensor_ranks);
    is_gated =
        std::ranges::any_of(std::array{"swiglu", "geglu", "quick_geglu", "gated_linear_unit"},
                            [&](const char* key) { return number(key, 0) != 0; });
  }

  bool is_stated;
  std::int64_t tensor_ranks;
  std::int64_t stages;
  bool has_expert_ranks;
  bool is_gated;
};

void add_megatron_tensor(const RankedTensor& tensor, bool is_gated, Pieces& pieces) {
  const std::string_view layer = parent_of(tensor.name, separator);
  const std::string_view kind = last_segment(layer, separator);
  // Grouped experts have `weight0`, `weight1` and so on.
  const std::string_view leaf = split_trailing_number(last_segment(tensor.name, separator)).first;
  const bool is_own = leaf == "weight" || leaf == "bias";
  if (is_own && is_gated && is_among(kind, widening)) {
    // Each rank has its share of the gate, and then its share of the values.
    std::vector<Tensor> halves;
    for (const std::int64_t half : {0, 1}) {
      for (const Tensor& part : tensor.parts) {
        if (part.shape().empty() || part.shape()[0] % 2 != 0)
          throw data_loss("it has no two halves, though its layer is gated").in_tensor(tensor.name);
        halves.push_back(slice_along(part, 0, half * part.shape()[0] / 2, part.shape()[0] / 2));
      }
    }
    pieces.add_along(tensor.name, 0, halves);
  } else if (is_own && (is_among(kind, column_parallel) || is_among(kind, widening))) {
    pieces.add_along(tensor.name, 0, tensor.parts);
  } else if (is_own && (is_among(kind, row_parallel) || layer.ends_with("attention.dense"))) {
    pieces.add_along(tensor.name, leaf == "weight" ? 1 : 0,
                     std::span(tensor.parts).first(leaf == "weight" ? tensor.parts.size() : 1));
  } else {
    add_replicated(tensor, pieces);
  }
}

/// Numbers the layers of one stage after those of the stages before it.
class LayerNumbers {
 public:
  void next_stage() { before_ = counts_; }

  std::string renumbered(const std::string& name) {
    constexpr std::string_view word = "layers.";
    const std::size_t found = name.find(word);
    if (found == std::string::npos) return name;
    const std::size_t start = found + word.size();
    const std::size_t end = std::min(name.find(separator, start), name.size());
    const std::optional<Shape> own = numbers_in(name.substr(start, end - start), "#");
    if (!own) return name;
    const std::string stack = name.substr(0, start);
    const std::int64_t number = before_[stack] + std::min(own->front(), limits::ranks);
    counts_[stack] = std::max(counts_[stack], number + 1);
    return stack + std::to_string(number) + name.substr(end);
  }

 private:
  std::map<std::string, std::int64_t> before_;
  std::map<std::string, std::int64_t> counts_;
};

bool is_megatron_folder(std::string_view name) {
  return numbers_in(name, "mp_rank_#") || numbers_in(name, "mp_rank_#_#") ||
         numbers_in(name, "mp_rank_#_#_#");
}

bool has_megatron_folders(std::span<const std::string> names) {
  return std::ranges::any_of(names, is_megatron_folder);
}

RankFile megatron_file(const Path& folder, Damage& damage) {
  const Path path = folder.child("model_optim_rng.pt");
  if (!path.is_file())
    throw not_found("this rank is missing. Gather the files of all ranks").in_file(path.text());
  return {path, damage};
}

/// `first` is the file that `run` was read from, and `folders` the number of ranks that are there.
void require_joinable(const MegatronRun& run, const RankFile& first, std::size_t folders) {
  if (run.has_expert_ranks)
    throw unimplemented(
        "this Megatron run used expert parallelism, whose ranks are not joined. Save it with "
        "--ckpt-format torch_dist");
  if (!run.is_stated && folders > 1)
    throw unimplemented("its files lack Megatron's `args`, which say how the model is cut");
  if (std::min(run.tensor_ranks, run.stages) < 1 ||
      std::max(run.tensor_ranks, run.stages) > limits::ranks)
    throw data_loss("its `args` are damaged").in_file(first.path().text());
  if (std::cmp_greater(folders, run.tensor_ranks * run.stages))
    throw data_loss("the run had {}, so some of its {} folders are left from another",
                    counted(run.tensor_ranks * run.stages, "rank"), folders);
  const std::optional<Value> version = stated(first.root(), "checkpoint_version");
  if (run.tensor_ranks > 1 && !version)
    throw unimplemented(
        "it is of Megatron's checkpoint version 0, whose attention layers are not joined");
}

/// By chunk and stage, which is the order of the layers: the entries of each tensor rank. With
/// virtual stages, each rank has several chunks of the model, which take turns.
using ModelChunks =
    std::map<std::pair<std::int64_t, std::int64_t>, std::vector<std::vector<Entry>>>;

ModelChunks read_chunks(const Path& folder, const MegatronRun& run, Damage& damage) {
  ModelChunks chunks;
  for (std::int64_t stage = 0; stage < run.stages; ++stage) {
    for (std::int64_t rank = 0; rank < run.tensor_ranks; ++rank) {
      const std::string ending = run.stages > 1 ? formatted("_{:03}", stage) : "";
      const RankFile file =
          megatron_file(folder.child(formatted("mp_rank_{:02}{}", rank, ending)), damage);
      for (std::int64_t chunk = file.root().find("model") ? -1 : 0;; ++chunk) {
        const std::string key = chunk < 0 ? "model" : formatted("model{}", chunk);
        if (!file.root().find(key)) break;
        std::vector<Entry> entries = file.entries_below(key);
        std::erase_if(entries,
                      [](const Entry& entry) { return contains(entry.name, "_extra_state"); });
        chunks[{chunk, stage}].push_back(std::move(entries));
      }
    }
  }
  return chunks;
}

Contents join_megatron(const Path& folder, std::span<const std::string> names, Damage& damage) {
  std::vector<std::string> folders;
  std::ranges::copy_if(names, std::back_inserter(folders), is_megatron_folder);
  const RankFile first = megatron_file(folder.child(std::ranges::min(folders)), damage);
  const MegatronRun run = first.read([&] { return MegatronRun(first.root()); });
  require_joinable(run, first, folders.size());
  const ModelChunks chunks = read_chunks(folder, run, damage);
  Pieces pieces;
  LayerNumbers numbers;
  for (const auto& [place, ranks] : chunks) {
    if (std::ssize(ranks) != run.tensor_ranks)
      throw data_loss("its ranks hold different parts of the model");
    numbers.next_stage();
    for (RankedTensor& tensor : by_name(ranks)) {
      tensor.name = numbers.renumbered(tensor.name);
      add_megatron_tensor(tensor, run.is_gated, pieces);
    }
  }
  if (chunks.empty()) throw data_loss("it has no `model`").in_file(first.path().text());
  return joined_model(pieces, folder, "Megatron", run.tensor_ranks * run.stages, damage);
}

void note_one_megatron_rank(const Path& /*path*/, const ObjectTree& tree, Contents& file) {
  const std::optional<Value> args = tree.archive.root.find("args");
  const auto is_parallel = [&](const char* key) { return args && counts_several(*args, key); };
  constexpr std::array keys{"tensor_model_parallel_size", "pipeline_model_parallel_size",
                            "expert_model_parallel_size"};
  if (!tree.archive.root.find("checkpoint_version") || std::ranges::none_of(keys, is_parallel))
    return;
  std::ranges::for_each(file.entries, mark_as_piece);
  note_one_rank(file, "a Megatron checkpoint", "all folders mp_rank_*");
}

}  // namespace

RankLayout megatron_layout() {
  return {has_megatron_folders, join_megatron, note_one_megatron_rank};
}

}  // namespace tensorgraft::torch
