#include <algorithm>
#include <map>
#include <utility>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "formats/damaged.h"
#include "formats/diagnosis.h"
#include "formats/hub_cache.h"
#include "formats/model_files.h"
#include "formats/rank_files.h"
#include "formats/reader.h"
#include "formats/runs.h"
#include "formats/shards.h"
#include "io/opened_files.h"
#include "io/staging.h"
#include "tensorgraft/files.h"

namespace tensorgraft {
namespace {

constexpr std::uint64_t head_bytes = 1024;
constexpr int attempts_to_open = 3;
/// As in run/checkpoint-9/global_step9, or run/global_step_9/actor.
constexpr int deepest_model = 3;

struct Located {
  const FormatReader* reader;
  Path path;
};

void read_head(Candidate& candidate) {
  candidate.type = FileType::file;
  candidate.file = candidate.path.open();
  candidate.head = candidate.file->read_string(0, std::min(candidate.file->size(), head_bytes));
}

std::optional<Located> locate(const Candidate& candidate) {
  for (const FormatReader& reader : format_readers()) {
    if (std::optional<Path> path = reader.locate(candidate)) return Located{&reader, *path};
  }
  return std::nullopt;
}

/// Such a shard opens by itself, and would pass for the whole model. GGUF's shards need no index.
bool needs_an_index(std::string_view name) {
  const std::optional<ShardName> shard = ShardName::parse(parent_of(name, '.'));
  return shard && shard->count > 1 && !name.ends_with(".gguf");
}

using LocatedFiles = std::map<std::string, Located>;

/// For a directory with no layout that a format knows.
LocatedFiles checkpoints_in(const Path& directory) {
  // With the model's index away, what is left may be its optimizer.
  if (!Staging::interrupted_in(directory).empty())
    throw not_found("the directory holds no whole checkpoint");
  LocatedFiles found;
  for (const std::string& name : directory.list()) {
    const Path path = directory.child(name);
    if (name.starts_with('.') || !path.is_file()) continue;
    const std::optional<Located> located = locate(Candidate(path));
    if (located && located->reader->has_values) found.emplace(located->path.name(), *located);
  }
  return found;
}

LocatedFiles with_precedence(LocatedFiles files, Precedence precedence) {
  std::erase_if(files, [&](const auto& file) {
    return file.second.reader->precedence != precedence ||
           (precedence != Precedence::first && is_trainer_state(file.first));
  });
  return files;
}

Located only_one_of(const LocatedFiles& found) {
  std::vector<std::string> names;
  for (const auto& [name, located] : found) names.push_back(name);
  std::ranges::sort(names, natural_less);
  if (std::ranges::all_of(names, needs_an_index)) {
    throw not_found("the directory holds shards without their index: {}. Copy or download the rest",
                    some_of(names));
  }
  if (found.size() == 1) return found.begin()->second;
  throw invalid_argument(
      "the directory holds {} checkpoints and does not say which is meant. Give "
      "the path of one: {}",
      names.size(), some_of(names, 6));
}

void note_opened(const Subfolder& subfolder, Contents& model) {
  model.traits.notes.insert(model.traits.notes.begin(), subfolder.note());
}

/// `depth` counts the subfolders that were taken on the way here.
Contents open_candidate(const Candidate& candidate, Damage& damage, int depth = 0) {
  std::optional<Located> located = locate(candidate);
  if (!located && candidate.type == FileType::directory) {
    const LocatedFiles all = checkpoints_in(candidate.path);
    const LocatedFiles files = with_precedence(all, Precedence::first);
    const bool has_no_model =
        std::ranges::all_of(files, is_trainer_state, &LocatedFiles::value_type::first);
    if (const std::optional<Subfolder> subfolder = has_no_model && depth < deepest_model
                                                       ? subfolder_with_model(candidate.path)
                                                       : std::nullopt) {
      Contents model = within_file(subfolder->path.text(), [&] {
        return open_candidate(Candidate(subfolder->path), damage, depth + 1);
      });
      note_opened(*subfolder, model);
      // The Trainer keeps the config beside DeepSpeed's folder.
      if (model.traits.format == ranks_format_name) add_model_files(model, candidate.path, damage);
      return model;
    }
    LocatedFiles others = with_precedence(all, Precedence::second);
    if (others.empty()) others = with_precedence(all, Precedence::last);
    if (has_no_model && !others.empty()) {
      located = only_one_of(others);
    } else if (!files.empty() && (!has_no_model || depth == 0)) {
      // A step that was cut short may have nothing else.
      located = only_one_of(files);
    }
  }
  if (!located) throw unrecognised(candidate);
  // A pipe can be read only once.
  if (located->path.text() == candidate.path.text())
    return located->reader->open(candidate, damage);
  return within_file(located->path.text(),
                     [&] { return located->reader->open(Candidate(located->path), damage); });
}

/// The first error, with hints on how much is lost in all.
Error summary_of(const Damage& damage, std::size_t tensors_left) {
  Error error = damage.errors().front();
  for (const auto& [file, bytes] : damage.missing_bytes()) {
    if (file == error.file()) error.with_hint("It lacks at least " + counted(bytes, "byte"));
  }
  std::vector<std::string> lost;
  for (const Error& each : damage.errors()) {
    if (const std::optional<std::string>& tensor = each.tensor()) lost.push_back(*tensor);
  }
  if (!lost.empty()) {
    error.with_hint(formatted("Lost: {}, {}", counted(lost.size(), "tensor"), some_of(lost)));
  }
  if (tensors_left > 0) {
    error.with_hint(formatted("`tensorgraft convert --salvage` can try to rescue {}",
                              counted(tensors_left, "tensor")));
  }
  return error;
}

void note_unknown_dtypes(Contents& contents) {
  std::vector<std::string> names;
  for (const Entry& entry : contents.entries) {
    if (entry.tensor.dtype() == DType::unknown) names.push_back(entry.name);
  }
  if (names.empty()) return;
  std::string dtype = "a dtype that this version does not know";
  if (!contents.unknown_dtype.empty())
    dtype += formatted(" ({})", printable(contents.unknown_dtype));
  if (names.size() == contents.entries.size())
    throw unimplemented("every tensor has {}", dtype).in_file(contents.traits.path);
  contents.traits.notes.push_back(
      formatted("these have {}, and are listed as raw bytes: {}", dtype, some_of(names)));
}

Checkpoint described(Contents contents) {
  contents.describe_entries();
  note_unknown_dtypes(contents);
  return within_file(std::string(contents.traits.path), [&] {
    return Checkpoint(std::move(contents.entries), std::move(contents.traits));
  });
}

Contents open_path_or_id(const Path& given, Damage& damage) {
  const std::optional<Subfolder> cached = hub_cache::find(given);
  if (!cached) return open_file(given, damage);
  Contents model = open_file(cached->path, damage);
  note_opened(*cached, model);
  return model;
}

/// A writer takes the index away before it moves any data. So if every file that was opened is
/// still in its place afterwards, they are of one version.
Checkpoint open_one_version(const Path& path, Damage& damage) {
  const Damage before = damage;
  for (int attempt = 1;; ++attempt) {
    const OpenedFiles opened;
    std::optional<Checkpoint> checkpoint;
    try {
      checkpoint = described(open_path_or_id(path, damage));
    } catch (const Error&) {
      if (!opened.replaced()) throw;
    }
    if (checkpoint && !opened.replaced()) {
      opened.pass_on();
      return *checkpoint;
    }
    damage = before;
    if (attempt == attempts_to_open) {
      throw io_error("its files are being replaced. Wait until their writer is done")
          .in_file(path.text());
    }
  }
}

}  // namespace

void Contents::describe_entries() {
  if (std::exchange(is_described, true)) return;
  describe(entries, traits.settings.get());
  for (const Amendment& amend : std::exchange(amendments, {})) amend(entries);
}

void Contents::add_record(std::string_view record, Damage& damage) {
  try {
    if (!record.empty()) amendments.push_back(read_record(record));
  } catch (const Error& error) {
    damage.add(data_loss("its {} is damaged: {}", record_name, error.cause()).in_file(traits.path));
  }
}

Candidate::Candidate(Path where) : path(std::move(where)), type(path.files().type(path.text())) {
  if (type == FileType::file) read_head(*this);
}

bool holds_checkpoint(const Path& directory) {
  try {
    return locate(Candidate(directory)) || !checkpoints_in(directory).empty() ||
           subfolder_with_model(directory);
  } catch (const Error&) {
    return true;
  }
}

bool is_checkpoint_prefix(const Path& path) { return locate(Candidate(path)).has_value(); }

Contents open_file(const Path& path, Damage& damage) {
  const Candidate candidate = within_file(path.text(), [&] {
    Candidate named(path);
    if (named.type == FileType::stream && !locate(named)) read_head(named);
    return named;
  });
  return open_file(candidate, damage);
}

Contents open_file(const Candidate& candidate, Damage& damage) {
  const Path& path = candidate.path;
  const std::size_t known = damage.errors().size();
  try {
    return within_file(path.text(), [&] { return open_candidate(candidate, damage); });
  } catch (const Error& error) {
    // What a reader trips over after it has met damage is seldom the cause.
    const bool follows = is_damage(error) && damage.errors().size() > known;
    throw diagnosed(follows ? damage.errors()[known] : error, path.files());
  }
}

Checkpoint without_lost(const Checkpoint& checkpoint, const Damage& damage) {
  if (damage.errors().empty()) return checkpoint;
  const auto is_lost = [&](const Entry* entry) { return damage.has_lost(entry->name); };
  std::vector<Entry> entries;
  for (const Entry& entry : checkpoint.all_entries()) {
    if (!is_lost(&entry) && std::ranges::none_of(checkpoint.tied_to(entry), is_lost)) {
      entries.push_back(entry);
    }
  }
  Traits traits = checkpoint.traits();
  traits.partial |= std::ranges::any_of(
      damage.errors(), [](const Error& error) { return error.tensor().has_value(); });
  return Checkpoint(std::move(entries), std::move(traits));
}

Checkpoint open(const std::string& path) {
  Damage damage;
  Checkpoint checkpoint = open_damaged(path, damage);
  if (damage.errors().empty()) return checkpoint;
  Error error = summary_of(damage, checkpoint.entries().size());
  if (error.kind() == ErrorKind::not_found)
    error.with_hint(hub_cache::hint_for_missing(Path(path)));
  throw error;
}

Checkpoint open_damaged(const std::string& path, Damage& damage) {
  const Path where(path);
  try {
    const Checkpoint checkpoint = open_one_version(where, damage);
    damage.reword([&](const Error& error) { return diagnosed(error, where.files()); });
    return without_lost(checkpoint, damage);
  } catch (Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
    const std::vector<Path> interrupted = interrupted_saves(where);
    if (interrupted.empty()) error.with_hint(hub_cache::hint_for_missing(where));
    for (const Path& staging : interrupted) {
      error.with_hint(
          formatted("A write here is replacing a checkpoint, or was cut short while it did. Both "
                    "versions are kept in {}; wait for that write, or repeat it",
                    printable(staging.text())));
    }
    throw;
  }
}

}  // namespace tensorgraft
