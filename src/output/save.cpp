#include "output/save.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "audit/auditor.h"
#include "base/errors.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/extras.h"
#include "formats/damaged.h"
#include "formats/model_folder.h"
#include "io/document.h"
#include "output/file_tasks.h"
#include "output/fit.h"

namespace tensorgraft {
namespace {

const FormatWriter& choose_writer(const Checkpoint& checkpoint, const Path& path,
                                  const std::string& requested) {
  const std::span<const FormatWriter> writers = format_writers();
  if (!requested.empty()) {
    const auto named = std::ranges::find(writers, requested, &FormatWriter::name);
    if (named != writers.end()) return *named;
    std::vector<std::string> names;
    for (const FormatWriter& writer : writers) names.emplace_back(writer.name);
    throw invalid_argument("cannot write the format {}; choose from {}", in_quotes(requested),
                           joined(names, ", "));
  }
  for (const FormatWriter& writer : writers) {
    for (const std::string_view extension : writer.extensions) {
      if (lowercase(path.name()).ends_with(extension)) return writer;
    }
  }
  const auto own = std::ranges::find(writers, checkpoint.traits().format, &FormatWriter::name);
  return own != writers.end() ? *own : writers.front();
}

void require_linkable(const FormatWriter& writer, const Path& path, const SaveOptions& options) {
  if (!writer.can_link) {
    throw invalid_argument(
        "--link needs a TensorFlow output: {} keeps its names and its values in one file",
        writer.name);
  }
  if (path.is_remote()) throw invalid_argument("--link needs a local output");
  if (options.shard_size > 0) {
    throw invalid_argument("--link keeps the data files as they are, so it takes no --shard-size");
  }
}

void note_what_stays_behind(const Checkpoint& checkpoint, const Destination& destination,
                            const WritePlan& plan, std::vector<std::string>& notes) {
  const Traits& traits = checkpoint.traits();
  if (traits.extras && !plan.carries_extras) {
    for (const std::string& lost : traits.extras->contents()) notes.push_back("left out: " + lost);
  }
  if (!traits.side_files.empty() && !destination.is_folder) {
    std::vector<std::string> names;
    for (const std::string& file : traits.side_files) names.push_back(Path(file).name());
    notes.push_back("not copied, as the output is no model folder: " + some_of(names));
  }
}

void note_unstored_ties(const Checkpoint& checkpoint, const Destination& destination,
                        std::vector<std::string>& notes) {
  // A model folder's config ties them again.
  if (destination.is_folder && !checkpoint.traits().side_files.empty()) return;
  std::vector<std::string> names;
  for (const Entry& entry : checkpoint.all_entries().subspan(checkpoint.entries().size()))
    names.push_back(entry.name);
  if (names.empty()) return;
  notes.push_back(
      formatted("these tied names are not stored, so a strict load will miss them: {}. --ties copy "
                "writes them",
                some_of(names)));
}

/// The path that was given should open as the output, whatever format it had before.
void handle_other_formats(const Path& path, const FormatWriter& writer,
                          const Destination& destination, WritePlan& plan) {
  if (destination.is_folder || path.is_remote()) return;
  for (const FormatWriter& other : format_writers()) {
    if (&other == &writer || other.files_hiding == nullptr) continue;
    std::ranges::move(other.files_hiding(path), std::back_inserter(plan.old_files));
  }
  if (const auto weights = model_folder::weights_in(path)) {
    plan.notes.push_back(
        formatted("the folder also holds {}, and still opens as that. Open the output as {}",
                  in_quotes(weights->path.name()), in_quotes(path.child(destination.name).text())));
  }
}

/// Last of all, so that the lock is held only over the renames.
void write_pointer(const OutputFile& file, Output& output, const SaveOptions& options,
                   const std::function<void()>& allow_cancelling) {
  while (!output.try_lock_pointer()) {
    allow_cancelling();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  const std::string text = file.updated();
  const std::unique_ptr<Sink> sink = output.create(file.name, text.size(), file.stage);
  sink->write(0, bytes_of(text));
  sink->close(options.sync);
}

}  // namespace

std::vector<std::string> displaced_files(const WritePlan& plan, const Path& directory, bool force) {
  std::vector<std::string> displaced = plan.old_files;
  const std::set<std::string> listed(displaced.begin(), displaced.end());
  for (const OutputFile& file : plan.files) {
    const Path path = directory.child(file.name);
    if (path.is_directory()) throw already_exists("a directory is in the way").in_file(path.text());
    if (file.stage != Stage::pointer && path.exists() && !listed.contains(file.name)) {
      displaced.push_back(file.name);
    }
  }
  require_force(directory, displaced, force);
  return displaced;
}

void require_space(Path directory, std::uint64_t bytes) {
  if (directory.is_remote()) return;
  const std::vector<Path> missing = missing_directories(directory);
  if (!missing.empty()) directory = missing.front().parent();
  const std::optional<std::uint64_t> free = directory.files().free_space(directory.text());
  if (free && *free < bytes) {
    throw io_error("not enough space: the output needs {} and {} is free", human_bytes(bytes),
                   human_bytes(*free))
        .in_file(directory.text());
  }
}

Overflows write_files(const WritePlan& plan, Output& output, std::uint64_t bytes,
                      const SaveOptions& options) {
  Engine engine(options.job, bytes);
  Overflows overflows;
  for (const OutputFile& file : plan.files) {
    if (file.updated) continue;
    if (file.linked) {
      output.link(file.name, *file.linked, file.stage);
      continue;
    }
    const std::unique_ptr<Sink> sink = output.create(file.name, file.segments.size(), file.stage);
    file.segments.write(*sink, engine, overflows);
    sink->close(options.sync);
  }
  engine.verify();
  const auto allow_cancelling = [&] {
    if (options.job.on_progress) options.job.on_progress({bytes, bytes});
  };
  for (const OutputFile& file : plan.files) {
    if (file.updated) write_pointer(file, output, options, allow_cancelling);
  }
  // The last chance: flushing may have taken long.
  allow_cancelling();
  return overflows;
}

SaveResult save(const Checkpoint& checkpoint, const std::string& path, const SaveOptions& options) {
  return save(checkpoint, path, options, nullptr);
}

TaskRunner save_tasks(const Checkpoint& checkpoint, const std::string& path,
                      const SaveOptions& options) {
  const Path where(path);
  const FormatWriter& writer = choose_writer(checkpoint, where, options.format);
  std::vector<std::string> notes;
  const auto fitted =
      std::make_shared<const Checkpoint>(fit_to_format(checkpoint, writer, options.ties, notes));
  const Destination destination = writer.destination(where, *fitted, options);
  return file_tasks(writer.plan(*fitted, destination, options), destination, options, fitted);
}

SaveResult save(const Checkpoint& checkpoint, const std::string& path, const SaveOptions& options,
                const Cluster* cluster) {
  const Path where(path);
  const FormatWriter& writer = choose_writer(checkpoint, where, options.format);
  if (options.link) require_linkable(writer, where, options);
  Auditor(options.accept).require_closed();
  SaveResult result;
  result.format = writer.name;
  const Checkpoint fitted = fit_to_format(checkpoint, writer, options.ties, result.notes);
  const Destination destination = writer.destination(where, fitted, options);
  const Path& directory = destination.directory;

  // Lock before looking at what is there.
  const std::unique_ptr<Output> output =
      options.dry_run
          ? nullptr
          : Output::begin(directory, destination.name, {options.sync, options.job.max_memory});
  if (output && output->settled_earlier_switch()) {
    result.notes.emplace_back(recovery_note);
  }
  WritePlan plan = writer.plan(fitted, destination, options);
  handle_other_formats(where, writer, destination, plan);
  const std::vector<std::string> displaced = displaced_files(plan, directory, options.force);
  if (output) output->guard(displaced);

  result.path = (destination.is_folder ? directory : directory.child(destination.name)).text();
  result.tensors = fitted.entries().size();
  for (const OutputFile& file : plan.files) {
    result.files.push_back(directory.child(file.name).text());
    result.bytes += file.segments.size();
  }
  result.notes.insert(result.notes.end(), plan.notes.begin(), plan.notes.end());
  note_what_stays_behind(fitted, destination, plan, result.notes);
  if (options.ties != Ties::record || !writer.holds_metadata)
    note_unstored_ties(fitted, destination, result.notes);
  require_space(directory, result.bytes);
  if (!output) return result;

  const Overflows overflows =
      cluster != nullptr
          ? write_on_cluster(plan, destination, *output, options, *cluster, result.notes)
          : write_files(plan, *output, result.bytes, options);
  if (!overflows.empty()) result.notes.push_back(describe(overflows));
  output->commit(displaced);
  return result;
}

}  // namespace tensorgraft
