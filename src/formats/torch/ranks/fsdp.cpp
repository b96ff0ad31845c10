// State dicts that each rank saved with torch.save. Their DTensors (FSDP2, tensor parallelism) and
// ShardedTensors (FSDP1, TorchRec) say which piece the rank holds.

#include <algorithm>
#include <array>

#include "base/names.h"
#include "base/text.h"
#include "formats/model_files.h"
#include "formats/torch/extras.h"
#include "formats/torch/ranks/distributed_tensor.h"
#include "formats/torch/ranks/ranks.h"
#include "formats/torch/tensors.h"

namespace tensorgraft::torch {
namespace {

/// The name with `#` for the number after "rank", if it is that of a model's file.
std::optional<std::string> rank_pattern_of(std::string name) {
  constexpr std::array others{"optim", "extra_state", "rng",        "random",
                              "sched", "data",        "train_state"};
  constexpr std::array extensions{".pt", ".pth", ".bin", ".ckpt"};
  const std::size_t word = name.rfind("rank");
  const std::size_t start = name.find_first_not_of("-_", word + 4);
  const std::size_t end = name.find_first_not_of("0123456789", start);
  if (word == std::string::npos || end == std::string::npos || end == start ||
      contains(name, "#") ||
      std::ranges::any_of(others, [&](const char* other) { return name.starts_with(other); }) ||
      std::ranges::none_of(extensions, [&](const char* ending) { return name.ends_with(ending); }))
    return std::nullopt;
  return name.replace(start, end - start, "#");
}

/// verl has the number of ranks in the names of its files.
std::optional<std::int64_t> world_size_in(std::string_view name) {
  const std::optional<Shape> numbers = numbers_in(name, "model_world_size_#_rank_#.pt");
  return numbers ? std::optional(numbers->front()) : std::nullopt;
}

/// The files of each model that `names` has by rank.
std::vector<RankNames> rank_series_among(std::span<const std::string> names) {
  std::set<std::string> patterns;
  for (const std::string& name : names) {
    if (std::optional<std::string> pattern = rank_pattern_of(name))
      patterns.insert(std::move(*pattern));
  }
  std::vector<RankNames> all;
  for (const std::string& pattern : patterns) {
    RankNames ranks = ranks_among(names, pattern);
    if (ranks.size() > 1 || (ranks.size() == 1 && world_size_in(ranks.begin()->second)))
      all.push_back(std::move(ranks));
  }
  return all;
}

/// Calls `visit` with each of the tree's distributed tensors, and the entries that are its parts.
/// Any other entry comes alone, with an empty optional for the distributed tensor.
template <typename Entries, typename Visit>
void for_each_tensor(const ObjectTree& tree, Entries& entries, const Visit& visit) {
  // The places of tensors are in the order of the entries.
  std::size_t next = 0;
  for (std::size_t at = 0; at < tree.places.size();) {
    const std::size_t own = at++;
    const Place& place = tree.places[own];
    const std::optional<DistributedTensor> tensor = DistributedTensor::of(place.value);
    std::size_t count = place.tensor ? 1 : 0;
    for (; tensor && at < tree.places.size() && tree.places[at].parent >= own; ++at)
      count += tree.places[at].tensor ? 1 : 0;
    if (count > 0) visit(std::string(place.name), tensor, std::span(entries).subspan(next, count));
    next += count;
  }
}

class FsdpJoiner {
 public:
  void add(const RankFile& file) {
    std::map<std::pair<std::uint32_t, Shape>, std::string> ties;
    for_each_tensor(
        *file.tree(), file.entries(),
        [&](const std::string& name, const auto& tensor, std::span<const Entry> parts) {
          if (name.ends_with("_flat_param") || name.ends_with("flat_param_0")) {
            throw unimplemented(
                "this is FSDP's LOCAL_STATE_DICT, whose flat parameters do not say what they hold. "
                "Save a SHARDED_STATE_DICT");
          }
          within_tensor(name, [&] {
            if (tensor) {
              add_distributed(file, name, *tensor, parts[0].role);
            } else {
              pieces.add_whole(name, parts[0].tensor, parts[0].role);
            }
          });
          if (parts[0].tie == 0 || parts[0].name.ends_with("_rank_map")) return;
          const auto [first, is_new] =
              ties.try_emplace({parts[0].tie, tensor ? tensor->shape() : Shape()}, name);
          if (!is_new) pieces.tie(name, first->second);
        });
  }

  Pieces pieces;
  /// The fewest ranks that the run can have had. 0 if no tensor is distributed.
  std::int64_t ranks = 0;

 private:
  void add_distributed(const RankFile& file, const std::string& name,
                       const DistributedTensor& tensor, Role role) {
    ranks = std::max(ranks, tensor.ranks());
    for (const auto& [box, value] : tensor.shards()) {
      const Tensor piece = file.tensor_at(value, name);
      const bool is_empty = piece.elements() == 0 && std::ranges::count(box.size, 0) > 0;
      if (piece.shape() != box.size && !is_empty) {
        throw data_loss("this rank's piece is {}, and its placement makes it {}",
                        to_string(piece.shape()), to_string(box.size));
      }
      pieces.add(name, tensor.shape(), box.start, piece, role);
    }
  }
};

/// The file's values that are no tensors, less those that only describe a distributed tensor.
ExtrasPtr values_beside(const Pieces& pieces, const TorchExtras& file) {
  std::vector<std::string> names;
  for (const OtherValue& value : file.values()) {
    std::string_view node = value.name;
    while (!node.empty() && !pieces.has(std::string(node))) node = parent_of(node, separator);
    if (node.empty()) names.push_back(value.name);
  }
  return std::make_shared<UnreadValues>(std::move(names), file.weights_node());
}

bool has_fsdp_files(std::span<const std::string> names) {
  return !rank_series_among(names).empty();
}

Contents join_fsdp(const Path& folder, std::span<const std::string> names, Damage& damage) {
  const std::vector<RankNames> series = rank_series_among(names);
  std::vector<std::string> firsts;
  for (const RankNames& files : series) firsts.push_back(files.begin()->second);
  if (series.size() > 1) {
    throw invalid_argument(
        "the directory holds the ranks of {} checkpoints: {}. Put each in a folder of its own",
        series.size(), some_of(firsts));
  }
  const RankNames& files = series[0];
  FsdpJoiner joiner;
  std::optional<TorchExtras> first;
  for (const auto& [rank, name] : files) {
    const RankFile file(folder.child(name), damage);
    file.read([&] { joiner.add(file); });
    if (!first) first.emplace(file.tree());
    const std::int64_t count = world_size_in(name).value_or(std::ssize(files));
    if (joiner.ranks == 0 && count > 1) {
      throw unimplemented(
          "the files of its ranks hold plain tensors, which do not say whether they are pieces or "
          "copies. If each rank has the whole model, give the path of one, such as {}",
          in_quotes(name));
    }
  }
  const std::int64_t count =
      world_size_in(firsts[0]).value_or(std::max(joiner.ranks, files.rbegin()->first + 1));
  if (std::optional<Error> missing = missing_ranks(files, count))
    damage.add(std::move(*missing).in_file(folder.text()));
  Contents model = joined_model(joiner.pieces, folder, "FSDP", count, damage);
  if (first) model.traits.extras = values_beside(joiner.pieces, *first);
  // verl keeps the config in a subfolder.
  add_model_files(model, folder.child("huggingface"), damage);
  add_model_files(model, folder, damage);
  return model;
}

void note_one_fsdp_rank(const Path& path, const ObjectTree& tree, Contents& file) {
  bool has_pieces = false;
  for_each_tensor(tree, file.entries,
                  [&](const std::string&, const auto& tensor, std::span<Entry> parts) {
                    for (Entry& part : tensor ? parts : std::span<Entry>()) {
                      if (!part.name.ends_with("tensor") || part.tensor.shape() == tensor->shape())
                        continue;
                      mark_as_piece(part);
                      has_pieces = true;
                    }
                  });
  if (!has_pieces) return;
  std::string pattern = rank_pattern_of(path.name()).value_or("rank#.pt");
  note_one_rank(file, "a sharded model",
                "all files " + printable(pattern.replace(pattern.find('#'), 1, "*")));
}

}  // namespace

RankLayout fsdp_layout() { return {has_fsdp_files, join_fsdp, note_one_fsdp_rank}; }

}  // namespace tensorgraft::torch
