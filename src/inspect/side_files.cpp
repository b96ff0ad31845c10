#include "inspect/side_files.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/attachments.h"
#include "checkpoint/naming.h"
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

/// The name of a side file: `TABLE_mht_1of2_rank0_size4-keys`, with or without its rank and size.
struct SideFileName {
  std::string table;
  std::uint64_t number = 0;
  std::uint64_t count = 0;
  std::uint64_t rank = 0;
  std::optional<std::uint64_t> ranks{};

  static std::optional<SideFileName> parse(std::string_view file) {
    SideFileName part{std::string(side_table_of(file))};
    std::string_view rest = parent_of(file, '-');
    const auto take_last = [&](std::string_view label) -> std::optional<std::uint64_t> {
      const auto [before, digits] = split_trailing_number(rest);
      if (!before.ends_with(label)) return std::nullopt;
      rest = before.substr(0, before.size() - label.size());
      return parse_unsigned(digits);
    };
    part.ranks = take_last("_size");
    part.rank = take_last("_rank").value_or(0);
    part.count = take_last("of").value_or(0);
    part.number = take_last("_mht_").value_or(0);
    return rest == part.table && part.count > 0 ? std::optional(part) : std::nullopt;
  }

  std::string file(std::string_view column) const {
    return formatted("{}_mht_{}of{}{}-{}", table, number, count,
                     ranks ? formatted("_rank{}_size{}", rank, *ranks) : "", column);
  }
};

/// Checks the parts of the save that `part` belongs to, and returns the first fault.
std::optional<Error> fault_in_table(SideFileName part, const Path& folder) {
  std::optional<double> width;
  for (part.rank = 0; part.rank < part.ranks.value_or(1); ++part.rank) {
    for (part.number = 1; part.number <= part.count; ++part.number) {
      const std::array files{folder.child(part.file("keys")), folder.child(part.file("values"))};
      for (const Path& file : files) {
        if (!file.is_file())
          return not_found("this file of a table's rows is missing. Copy it").in_file(file.text());
      }
      const std::uint64_t keys = files[0].open()->size();
      const std::uint64_t values = files[1].open()->size();
      if (keys == 0 && values == 0) continue;
      // Keys take 8 bytes or 4, and each has a row of one width.
      const std::uint64_t rows = keys / (keys % 8 == 0 ? 8 : 4);
      const bool has_rows = rows > 0 && values > 0 && keys % 4 == 0 && values % rows == 0;
      const double own = has_rows ? static_cast<double>(values) / static_cast<double>(keys) : 0;
      if (!has_rows || own != width.value_or(own)) {
        return data_loss("its {} do not fit the {} of keys beside it. One of the two is truncated",
                         counted(values, "byte"), counted(keys, "byte"))
            .in_file(files[1].text());
      }
      width = own;
    }
  }
  return std::nullopt;
}

/// The table of a mark: `T_mht_1of2-MARK` in a graph, and `T/0/.ATTRIBUTES/table-MARK` in
/// TensorFlow 2.
std::string_view marked_table(std::string_view mark) {
  if (contains(mark, "_mht_")) return side_table_of(mark);
  return parent_of(mark.substr(0, mark.rfind("/.ATTRIBUTES/")), '/');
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
