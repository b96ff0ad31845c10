#include "formats/torch/ranks/ranks.h"

#include <array>

#include "base/names.h"
#include "formats/torch/oversized.h"
#include "formats/torch/tensors.h"
#include "formats/torch/torch.h"

namespace tensorgraft::torch {
namespace {

std::span<const RankLayout> rank_layouts() {
  static const std::array layouts{deepspeed_layout(), megatron_layout(), meta_layout(),
                                  fsdp_layout()};
  return layouts;
}

const RankLayout* layout_among(std::span<const std::string> names) {
  for (const RankLayout& layout : rank_layouts()) {
    if (layout.is_among(names)) return &layout;
  }
  return nullptr;
}

std::optional<Path> locate_ranks(const Candidate& candidate) {
  const bool has_ranks =
      candidate.type == FileType::directory && layout_among(candidate.path.list()) != nullptr;
  return has_ranks ? std::optional(candidate.path) : std::nullopt;
}

Contents open_ranks(const Candidate& located, Damage& damage) {
  const std::vector<std::string> names = located.path.list();
  const RankLayout* layout = layout_among(names);
  if (layout == nullptr) throw not_found("the files of its ranks are gone");
  return layout->join(located.path, names, damage);
}

}  // namespace

FormatReader ranks_reader() { return {locate_ranks, open_ranks}; }

void note_if_one_rank(const Path& path, const ObjectTree& tree, Contents& file) {
  for (const RankLayout& layout : rank_layouts()) layout.note_one_rank(path, tree, file);
}

RankFile::RankFile(Path path, Damage& damage) : path_(std::move(path)) {
  read([&] {
    const SourcePtr file = path_.open();
    bytes_ = file->size();
    tree_ = std::make_shared<const ObjectTree>(SourceRange{file, 0, bytes_}, entries_, damage);
    bound(entries_, bytes_);
  });
  // Errors name the tensors of this file, and the joined ones have other names.
  if (damage.has_lost_any()) throw Error(damage.errors().back());
}

std::vector<Entry> RankFile::entries_below(std::string_view node) const {
  std::vector<Entry> found;
  for (const Entry& entry : entries_) {
    if (const std::optional<std::string_view> name = below(entry.name, node, separator))
      found.emplace_back(entry).name = *name;
  }
  return found;
}

Tensor RankFile::tensor_at(pickle::Value value, const std::string& name) const {
  const std::optional<FoundTensor> found = find_tensor(tree_->archive, value, name);
  if (!found)
    throw data_loss("the file has no tensor for it").in_tensor(name).in_file(path_.text());
  return bounded(found->tensor, bytes_);
}

std::optional<pickle::Value> stated(pickle::Value value, std::string_view key) {
  const std::optional<pickle::Value> found = value.find(key);
  return found && !found->is(pickle::Type::none) ? found : std::nullopt;
}

bool counts_several(pickle::Value value, std::string_view key) {
  const std::optional<pickle::Value> count = value.find(key);
  return count && count->is(pickle::Type::integer) && count->integer() > 1;
}

}  // namespace tensorgraft::torch
