// What torch's HuggingFaceStorageWriter leaves with save_distributed=True: for each rank and each
// group of tensors, a file whose metadata says where its pieces start.

#include <algorithm>
#include <numeric>
#include <set>

#include "base/box.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/json.h"
#include "formats/model_files.h"
#include "formats/rank_files.h"
#include "formats/safetensors/safetensors.h"

namespace tensorgraft::safetensors {
namespace {

constexpr std::string_view rank_pattern = "shard-#-model-#-of-#.safetensors";
constexpr const char* sharding_key = "DCP_SHARDING_INFO";

struct ShardedTensor {
  std::string name;
  std::int64_t group;
  /// As far as the pieces reach.
  Shape shape{};
  std::vector<std::pair<Shape, Tensor>> pieces{};
};

std::string rank_file_name(std::int64_t rank, std::int64_t group, std::int64_t groups) {
  return formatted("shard-{:05}-model-{:05}-of-{:05}.safetensors", rank, group, groups);
}

/// No file records the whole shapes or the number of ranks. But the input of one layer is mostly
/// as wide as the output of another, and that fails to hold if the last ranks are missing.
bool lacks_last_ranks(std::span<const ShardedTensor> tensors) {
  std::set<std::int64_t> widths;
  std::set<std::int64_t> lengths;
  // For each tensor that is split evenly, and so could lack ranks: the rows of a piece, and the
  // number of pieces.
  std::set<std::pair<std::int64_t, std::int64_t>> even_splits;
  for (const ShardedTensor& tensor : tensors) {
    if (tensor.shape.empty() || tensor.pieces.empty()) continue;
    const Shape& first = tensor.pieces[0].second.shape();
    if (tensor.shape.size() == 2 && first[1] == tensor.shape[1]) widths.insert(first[1]);
    lengths.insert(tensor.shape[0]);
    if (first[0] > 0 && tensor.shape[0] % first[0] == 0)
      even_splits.emplace(first[0], tensor.shape[0] / first[0]);
  }
  std::int64_t ranks = 0;
  for (const auto& [rows, count] : even_splits) ranks = std::max(ranks, count);
  const auto matched =
      std::ranges::count_if(widths, [&](auto width) { return lengths.contains(width); });
  if (widths.size() < 2 || 2 * matched > std::ssize(widths)) return false;
  // Looks for a larger number of ranks with which more of the widths would be matched.
  constexpr std::int64_t most_nodes = 64;
  for (std::int64_t more = ranks + 1; more <= most_nodes * std::min(ranks, limits::ranks); ++more) {
    const auto fitting = std::ranges::count_if(widths, [&](std::int64_t width) {
      return even_splits.contains({divide_up(width, more), ranks});
    });
    if (fitting > matched && 2 * fitting >= std::ssize(widths)) return true;
  }
  return false;
}

class RankFolder {
 public:
  RankFolder(Path folder, Damage& damage) : folder_(std::move(folder)), damage_(damage) {}

  Contents open() {
    std::vector<std::string> names = folder_.list();
    std::ranges::sort(names);
    for (const std::string& name : names) {
      const std::optional<Shape> numbers = numbers_in(name, rank_pattern);
      if (!numbers) continue;
      if (groups_ != 0 && groups_ != (*numbers)[2])
        throw data_loss("{} is from another save than the files before it", in_quotes(name));
      groups_ = (*numbers)[2];
      ranks_.insert((*numbers)[0]);
      const Path path = folder_.child(name);
      within_file(path.text(), [&] { add_file(path, (*numbers)[0], (*numbers)[1]); });
    }
    const std::vector<std::string> maybe_missing = note_missing_files();
    Pieces pieces;
    for (const ShardedTensor& tensor : tensors_) {
      for (const auto& [start, piece] : tensor.pieces)
        pieces.add(tensor.name, tensor.shape, start, piece);
    }
    Contents model =
        joined_model(pieces, folder_, "safetensors by rank", std::ssize(ranks_), damage_);
    if (!maybe_missing.empty() || lacks_last_ranks(tensors_)) {
      const std::string message = formatted(
          "the tensors seem to lack their last pieces, though the files do not record their whole "
          "shapes. Look for {}",
          some_of(maybe_missing.empty()
                      ? std::vector{rank_file_name(*ranks_.rbegin() + 1, 1, groups_)}
                      : maybe_missing));
      model.traits.notes.push_back(message);
      model.traits.concerns.push_back(
          {{"piece", {}, message},
           {},
           "the run wrote no other files, and the shapes are the model's"});
    }
    add_model_files(model, folder_, damage_);
    return model;
  }

 private:
  void add_file(const Path& path, std::int64_t rank, std::int64_t group) {
    const Contents file = reader().open(Candidate(path), damage_);
    const auto text = file.traits.metadata.find(sharding_key);
    if (text == file.traits.metadata.end())
      throw data_loss("it lacks the metadata {}, which says where its pieces lie", sharding_key);
    const Json starts = Json::parse(text->second);
    files_[group].insert(rank);
    for (const Entry& entry : file.entries) {
      const Shape& size = entry.tensor.shape();
      const Shape start = starts.at(entry.name).at("saved_offsets").integers();
      const auto [position, is_new] = positions_.try_emplace(entry.name, tensors_.size());
      if (is_new) tensors_.push_back({entry.name, group, Shape(size.size())});
      ShardedTensor& tensor = tensors_[position->second];
      if (start.size() != size.size() || size.size() != tensor.shape.size())
        throw data_loss("its pieces differ in their number of axes").in_tensor(entry.name);
      for (std::size_t axis = 0; axis < size.size(); ++axis) {
        std::int64_t end = 0;
        if (start[axis] < 0 || __builtin_add_overflow(start[axis], size[axis], &end))
          throw data_loss("a piece of it starts at {}", to_string(start)).in_tensor(entry.name);
        if (size[axis] > 0) tensor.shape[axis] = std::max(tensor.shape[axis], end);
      }
      tensor.pieces.emplace_back(start, entry.tensor);
    }
  }

  bool has_hole(std::int64_t group) const {
    return std::ranges::any_of(tensors_, [&](const ShardedTensor& tensor) {
      double covered = 0;
      for (const auto& [start, piece] : tensor.pieces)
        covered += static_cast<double>(piece.elements());
      return tensor.group == group &&
             covered <
                 std::accumulate(tensor.shape.begin(), tensor.shape.end(), 1.0, std::multiplies());
    });
  }

  /// A rank writes no file for a group of which it has only replicas. So a gap proves nothing
  /// unless a whole rank or group is gone. Returns the files that may have had the last pieces.
  std::vector<std::string> note_missing_files() {
    const std::int64_t last = *ranks_.rbegin();
    if (last > limits::ranks || groups_ > limits::ranks || last * groups_ > limits::ranks * 16)
      throw limit_exceeded("a run of {} ranks is outside the limit of {}", last, limits::ranks);
    std::vector<std::string> missing;
    std::vector<std::string> maybe_missing;
    for (std::int64_t group = 1; group <= groups_; ++group) {
      const std::set<std::int64_t>& ranks = files_[group];
      const bool is_short = ranks.empty() || has_hole(group);
      for (std::int64_t rank = 1; rank <= last; ++rank) {
        if (ranks.contains(rank)) continue;
        const std::string name = rank_file_name(rank, group, groups_);
        if (is_short || !ranks_.contains(rank)) {
          missing.push_back(name);
        } else if (rank > *ranks.rbegin()) {
          maybe_missing.push_back(name);
        }
      }
      // With a hole and no gap, the ranks that are gone are the last ones.
      if (is_short && missing.empty()) missing.push_back(rank_file_name(last + 1, group, groups_));
      if (is_short && !ranks.empty()) maybe_missing.push_back(missing.back());
    }
    if (!missing.empty()) {
      damage_.add(
          not_found("these are missing: {}. Gather the files of all ranks", some_of(missing))
              .in_file(folder_.text()));
    }
    return maybe_missing;
  }

  Path folder_;
  Damage& damage_;
  std::int64_t groups_ = 0;
  std::set<std::int64_t> ranks_;
  /// For each group, the ranks that have a file of it.
  std::map<std::int64_t, std::set<std::int64_t>> files_;
  std::vector<ShardedTensor> tensors_;
  std::map<std::string, std::size_t> positions_;
};

std::optional<Path> locate_ranks(const Candidate& candidate) {
  const bool has_ranks = candidate.type == FileType::directory &&
                         !ranks_among(candidate.path.list(), rank_pattern).empty();
  return has_ranks ? std::optional(candidate.path) : std::nullopt;
}

Contents open_ranks(const Candidate& located, Damage& damage) {
  return RankFolder(located.path, damage).open();
}

}  // namespace

void note_if_one_rank(const Path& path, Contents& file) {
  // That writer gives whole tensors this key too, but their files another name.
  if (!file.traits.metadata.contains(sharding_key) || !numbers_in(path.name(), rank_pattern))
    return;
  std::ranges::for_each(file.entries, mark_as_piece);
  note_one_rank(file, "a distributed checkpoint", "all files shard-*.safetensors");
}

FormatReader ranks_reader() { return {locate_ranks, open_ranks}; }

}  // namespace tensorgraft::safetensors
