#include "inspect/side_files.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/attachments.h"
#include "checkpoint/naming.h"
#include "checkpoint/tfra_files.h"
#include "formats/reader.h"
#include "tensor/impl.h"

namespace tensorgraft {
namespace {

using Globs = std::span<const std::string_view>;

constexpr auto tensor_files =
    std::to_array<std::string_view>({"*.pt", "*.pth", "*.bin", "*.pkl", "*.ckpt", "*.pt.tar",
                                     "*.pth.tar", "*.safetensors", "*.npz", "*.npy"});
/// Those of transformers' Trainer, Accelerate and DeepSpeed.
constexpr auto training_files =
    std::to_array<std::string_view>({"*optim*.pt", "optimizer*", "*scheduler*", "scaler.*",
                                     "rng_state*", "random_states*", "*_states.pt"});
constexpr auto document_files = std::to_array<std::string_view>(
    {"config.json", "*_config.json", "trainer_state.json", "tokenizer.json", "vocab.json",
     "special_tokens_map.json", "added_tokens.json"});
/// A run's folder has its last model at the top, and its earlier saves below.
constexpr auto other_saves = std::to_array<std::string_view>({"*checkpoint*", "step*", "epoch*"});

bool matches_any(Globs globs, std::string_view name) {
  return std::ranges::any_of(globs,
                             [&](std::string_view glob) { return glob_matches(glob, name); });
}

std::optional<Path> checkpoint_at(const Candidate& candidate) {
  for (const FormatReader& reader : format_readers()) {
    if (!reader.has_values || reader.precedence != Precedence::first) continue;
    if (std::optional<Path> path = reader.locate(candidate)) return path;
  }
  return std::nullopt;
}

/// A file that is no training state may be another program's, or a git-lfs pointer to weights in a
/// format that the user has no need of.
bool should_hold_tensors(const Path& file) {
  if (!matches_any(tensor_files, file.name())) return false;
  if (matches_any(training_files, file.name())) return true;
  const Candidate candidate(file);
  const std::optional<Path> located = checkpoint_at(candidate);
  return candidate.head.empty() || (located && located->text() == file.text());
}

std::string normal_form(const std::string& path) {
  return std::filesystem::path(path).lexically_normal();
}

void add_files(const Path& folder, const std::set<std::string>& covered, bool descend,
               FilesBeside& found) {
  std::vector<std::string> names = folder.list();
  std::ranges::sort(names, natural_less);
  for (const std::string& name : names) {
    const Path path = folder.child(name);
    if (name.starts_with('.') || covered.contains(normal_form(path.text()))) continue;
    if (path.is_file()) {
      if (matches_any(document_files, name)) found.documents.push_back(path);
      if (name == "saved_model.pb") found.graphs.push_back(path);
      if (should_hold_tensors(path)) found.checkpoints.push_back(path);
    } else if (descend && !matches_any(other_saves, name) && path.is_directory()) {
      // FSDP saves its optimizer as a distributed checkpoint, which any of its files leads to.
      const std::vector<std::string> inside = path.list();
      const auto chunks = std::ranges::find_if(inside, [](const std::string& file) {
        return file.ends_with(".distcp") || file == ".metadata";
      });
      if (chunks != inside.end()) found.checkpoints.push_back(path.child(*chunks));
      add_files(path, covered, false, found);
    }
  }
}

}  // namespace

FilesBeside files_beside(const Path& given, const Checkpoint& checkpoint, const Damage& damage) {
  // An archive stands for the folder inside it that has the checkpoint.
  Path path = given;
  if (const std::shared_ptr<const Path>& archive = checkpoint.traits().archive) {
    path = archive->with_text(checkpoint.traits().path);
    if (!path.is_directory()) path = path.parent();
  }
  FilesBeside found;
  if (checkpoint.traits().read_more_facts)
    found.graphs.push_back(path.with_text(checkpoint.traits().path + ".meta"));
  if (!path.is_directory()) return found;

  std::set<std::string> covered;
  const Source* last = nullptr;
  for (const Entry& entry : checkpoint.entries()) {
    entry.tensor.impl().for_each_extent([&](const Extent& extent) {
      if (std::exchange(last, extent.range.source.get()) != extent.range.source.get())
        covered.insert(normal_form(last->name()));
    });
  }
  for (const Error& error : damage.errors()) covered.insert(normal_form(error.file()));
  add_files(path, covered, checkpoint.traits().folder != nullptr, found);
  return found;
}

std::vector<Error> side_table_problems(const Checkpoint& checkpoint) {
  std::set<std::string_view> marked;
  for (const Entry& entry : checkpoint.entries()) {
    if (entry.name.ends_with(side_table_mark)) marked.insert(marked_table(entry.name));
  }
  std::vector<Error> problems;
  std::set<std::string> saves;
  std::set<std::string_view> stored;
  for (const Attachment& file : attachments_of(checkpoint)) {
    if (file.kind != Attachment::Kind::rows) continue;
    stored.insert(side_table_of(file.name));
    const std::optional<SideFileName> part = SideFileName::parse(file.name);
    if (!part ||
        !saves.insert(SideFileName{part->table, 0, part->count, 0, part->ranks}.file("")).second)
      continue;
    if (const auto fault = fault_in_table(*part, std::get<Path>(file.content).parent()))
      problems.push_back(*fault);
  }
  // A file has its table's name in the model, which a mark need not have, so they are only counted.
  if (stored.size() < marked.size()) {
    problems.push_back(
        not_found("it keeps the rows of {} in side files, and TFRADynamicEmbedding beside it has "
                  "those of {}. Copy that folder, or the one that TFRA's saver was given",
                  counted(marked.size(), "table"),
                  stored.empty() ? "none" : std::to_string(stored.size()))
            .in_file(checkpoint.traits().path));
  }
  return problems;
}

}  // namespace tensorgraft
