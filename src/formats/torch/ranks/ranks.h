#pragma once

#include <span>
#include <string>

#include "base/errors.h"
#include "checkpoint/settings.h"
#include "formats/rank_files.h"
#include "formats/torch/tree.h"

// Checkpoints that are a torch.save file for each rank.

namespace tensorgraft::torch {

/// One way to lay out a run's files.
struct RankLayout {
  /// Whether a folder with these `names` in it has this layout.
  bool (*is_among)(std::span<const std::string> names);
  Contents (*join)(const Path& folder, std::span<const std::string> names, Damage& damage);
  /// If a file that was opened alone is one of these, marks its pieces, and says so.
  void (*note_one_rank)(const Path& path, const ObjectTree& tree, Contents& file);
};

RankLayout deepspeed_layout();
RankLayout fsdp_layout();
RankLayout megatron_layout();
RankLayout meta_layout();

/// Asks each layout's note_one_rank().
void note_if_one_rank(const Path& path, const ObjectTree& tree, Contents& file);

class RankFile {
 public:
  RankFile(Path path, Damage& damage);

  const Path& path() const { return path_; }
  const std::shared_ptr<const ObjectTree>& tree() const { return tree_; }
  pickle::Value root() const { return tree_->archive.root; }
  const std::vector<Entry>& entries() const { return entries_; }
  /// Those below a key, without it.
  std::vector<Entry> entries_below(std::string_view node) const;
  /// Throws data_loss unless the value is a tensor.
  Tensor tensor_at(pickle::Value value, const std::string& name) const;

  /// Runs `body`, whose errors are then this file's.
  template <typename Body>
  auto read(const Body& body) const {
    return within_file(path_.text(), body);
  }

 private:
  Path path_;
  std::uint64_t bytes_ = 0;
  std::vector<Entry> entries_;
  std::shared_ptr<const ObjectTree> tree_;
};

/// The value under a key, unless it is absent or None.
std::optional<pickle::Value> stated(pickle::Value value, std::string_view key);

/// Whether the value under a key, such as the size of a process group, is an integer above 1.
bool counts_several(pickle::Value value, std::string_view key);

/// From the params.json beside a file of Meta's. May be null.
SettingsPtr meta_settings_beside(const Path& path, std::vector<std::string>& notes);

}  // namespace tensorgraft::torch
