#include "io/output.h"

#include "base/errors.h"
#include "io/file_watch.h"
#include "io/remote/remote_output.h"
#include "io/worker_staging.h"

namespace tensorgraft {
namespace {

class LocalOutput final : public Output {
 public:
  LocalOutput(const Path& directory, const std::string& name, bool sync)
      : directory_(directory), staging_(directory, name, sync), worker_staging_(directory, name) {}

  bool recovered() const override { return staging_.recovered(); }

  std::unique_ptr<Sink> create(const std::string& file, std::uint64_t size, Stage stage) override {
    return staging_.create(file, size, stage);
  }

  void link(const std::string& file, const Source& source, Stage stage) override {
    staging_.link(file, source, stage);
  }

  void adopt(const StagedFile& staged, Stage stage) override {
    staging_.adopt(staged.file, worker_staging_.path_of(staged), stage);
  }

  bool try_lock_pointer() override { return staging_.try_lock_pointer(); }

  void guard(const std::vector<std::string>& old_files) override {
    for (const std::string& name : old_files) guarded_.add(directory_.child(name).text());
  }

  void restrict(const PermissionLimit& limit) override { staging_.restrict(limit); }

  void commit(const std::vector<std::string>& old_files) override {
    if (const std::optional<std::string> file = guarded_.rewritten()) {
      throw changed_during_write(*file);
    }
    worker_staging_.clear();
    staging_.commit(old_files);
  }

 private:
  Path directory_;
  Staging staging_;
  WorkerStaging worker_staging_;
  FileWatch guarded_;
};

}  // namespace

Error changed_during_write(const std::string& file) {
  return already_exists("another program changed it during the write, so it is left alone")
      .in_file(file);
}

std::unique_ptr<Output> Output::begin(const Path& directory, const std::string& name,
                                      const OutputOptions& options) {
  if (!directory.is_remote()) return std::make_unique<LocalOutput>(directory, name, options.sync);
  return std::make_unique<RemoteOutput>(StagingPrefix(directory, name), options.max_memory);
}

void Output::write(const std::string& file, std::string_view content, Stage stage, bool sync) {
  const std::unique_ptr<Sink> sink = create(file, content.size(), stage);
  sink->write(0, bytes_of(content));
  sink->close(sync);
}

void Output::link(const std::string& /*file*/, const Source& /*source*/, Stage /*stage*/) {
  throw invalid_argument("--link needs a local output");
}

bool Output::complete(const Path& interrupted) {
  if (!interrupted.is_remote()) return Staging::complete(interrupted);
  return RemoteOutput(StagingPrefix(interrupted), 0).recovered();
}

}  // namespace tensorgraft
