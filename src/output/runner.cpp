#include "output/runner.h"

#include <chrono>
#include <set>
#include <thread>
#include <unordered_set>

#include "audit/rules.h"
#include "base/cancellation.h"
#include "base/errors.h"
#include "base/text.h"
#include "base/units.h"
#include "formats/damaged.h"
#include "output/document.h"
#include "output/file_tasks.h"

namespace tensorgraft {
namespace {

std::vector<std::string> files_replaced_by(const WritePlan& plan, const Path& directory) {
  std::vector<std::string> replaced = plan.old_files;
  const std::set<std::string> listed(replaced.begin(), replaced.end());
  for (const OutputFile& file : plan.files) {
    const Path path = directory.child(file.name);
    if (path.is_directory()) throw already_exists("a directory is in the way").in_file(path.text());
    if (file.stage != Stage::pointer && path.exists() && !listed.contains(file.name)) {
      replaced.push_back(file.name);
    }
  }
  return replaced;
}

PermissionLimit permission_limit_of(const WritePlan& plan) {
  PermissionLimit limit;
  std::unordered_set<const Source*> seen;
  const auto add = [&](const Source& source) {
    if (seen.insert(&source).second) limit.narrow_to(source);
  };
  for (const OutputFile& file : plan.files) {
    file.segments.for_each_source(add);
    if (file.linked) add(*file.linked);
  }
  return limit;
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

}  // namespace

OutputRunner::OutputRunner(Destination destination, SaveOptions options,
                           const std::function<WritePlan()>& make_plan)
    : destination_(std::move(destination)),
      options_(std::move(options)),
      output_(options_.dry_run ? nullptr
                               : Output::begin(destination_.directory, destination_.name,
                                               {options_.sync, options_.job.max_memory})),
      plan_(make_plan()),
      old_files_(files_replaced_by(plan_, destination_.directory)) {
  require_force(destination_.directory, old_files_, options_.force);
  if (output_) output_->guard(old_files_);
}

SaveResult OutputRunner::run(const Cluster* cluster) {
  const Path& directory = destination_.directory;
  SaveResult result;
  result.path = (destination_.is_folder ? directory : directory.child(destination_.name)).text();
  result.notes = plan_.notes;
  for (const OutputFile& file : plan_.files) {
    result.files.push_back(directory.child(file.name).text());
    result.bytes += file.segments.size();
  }
  require_space(directory, result.bytes);
  if (!output_) return result;
  if (output_->recovered()) result.notes.emplace(result.notes.begin(), recovery_note);

  output_->restrict(permission_limit_of(plan_));
  const Overflows overflows = write_files(cluster, result);
  if (!overflows.empty()) {
    Auditor auditor(options_.accept);
    check_casts(overflows, auditor);
    auditor.require_closed();
    result.notes.push_back(describe(overflows));
  }

  const auto allow_cancelling = [&] {
    if (options_.job.on_progress) options_.job.on_progress({result.bytes, result.bytes});
  };
  for (const OutputFile& file : plan_.files) {
    if (file.updated) write_pointer(file, allow_cancelling);
  }
  // Flushing may have taken long, and a commit cannot be cancelled.
  allow_cancelling();
  output_->commit(old_files_);
  return result;
}

/// Writes all files but the pointers, and verifies what was read for them.
Overflows OutputRunner::write_files(const Cluster* cluster, SaveResult& result) {
  std::vector<const OutputFile*> for_workers;
  std::vector<const OutputFile*> for_here;
  for (const OutputFile& file : plan_.files) {
    if (file.updated) continue;
    const bool is_nested = contains(file.name, "/");
    (cluster != nullptr && file.segments.reads_sources() && !is_nested ? for_workers : for_here)
        .push_back(&file);
  }
  // The workers go first, since an index holds the checksums of their files.
  Overflows overflows;
  JobOptions job = options_.job;
  if (cluster != nullptr) {
    overflows = write_on_cluster(for_workers, destination_, *output_, *cluster, job, result.notes);
    job = {};  // The workers' progress has covered the whole job.
  }
  Engine engine(job, result.bytes);
  for (const OutputFile* file : for_here) write_here(*file, engine, overflows);
  engine.verify();
  return overflows;
}

void OutputRunner::write_here(const OutputFile& file, Engine& engine, Overflows& overflows) {
  if (file.linked) {
    output_->link(file.name, *file.linked, file.stage);
    return;
  }
  const std::unique_ptr<Sink> sink = output_->create(file.name, file.segments.size(), file.stage);
  file.segments.write(*sink, engine, overflows);
  // An upload's last parts may be kept waiting for minutes.
  const CancellationScope cancellation([&] { engine.worker().advance(0); });
  sink->close(options_.sync);
}

/// A pointer is written last, so that other outputs wait for its lock only during the renames.
void OutputRunner::write_pointer(const OutputFile& file,
                                 const std::function<void()>& allow_cancelling) {
  while (!output_->try_lock_pointer()) {
    allow_cancelling();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  output_->write(file.name, file.updated(), file.stage, options_.sync);
}

}  // namespace tensorgraft
