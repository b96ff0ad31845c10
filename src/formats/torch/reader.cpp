#include "formats/torch/extras.h"
#include "formats/torch/oversized.h"
#include "formats/torch/ranks/ranks.h"
#include "formats/torch/torch.h"

namespace tensorgraft::torch {
namespace {

std::optional<Path> locate(const Candidate& candidate) {
  if (!starts_like_legacy_stream(candidate.head) && !is_torch_zip(candidate)) return std::nullopt;
  return candidate.path;
}

Contents open(const Candidate& located, Damage& damage) {
  std::vector<Entry> entries;
  const auto tree = std::make_shared<const ObjectTree>(
      SourceRange{located.file, 0, located.file->size()}, entries, damage);
  damage.note_all_names_known();
  bound(entries, located.file->size());
  Traits traits{.format = std::string(format_name),
                .description = tree->archive.is_legacy ? "PyTorch, legacy" : "PyTorch",
                .path = located.path.text(),
                .extras = std::make_shared<TorchExtras>(tree),
                .notes = tree->notes,
                .concerns = tree->concerns};
  if (tree->archive.is_torchscript) traits.description = "TorchScript";
  if (tree->archive.has_constants) {
    traits.notes.emplace_back(
        "tensors that are constants of the TorchScript code have no names, and are left out");
  }
  traits.settings = meta_settings_beside(located.path, traits.notes);
  Contents contents{std::move(entries), std::move(traits)};
  note_if_one_rank(located.path, *tree, contents);
  contents.add_record(tree->archive.record, damage);
  return contents;
}

}  // namespace

FormatReader reader() { return {locate, open}; }

}  // namespace tensorgraft::torch
