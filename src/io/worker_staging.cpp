#include "io/worker_staging.h"

#include <random>

#include "base/errors.h"
#include "io/remote/staging_prefix.h"

namespace tensorgraft {
namespace {

/// On a disk, Staging clears its own directory, and so the staged files need another.
Path folder_for(const Path& directory, const std::string& name) {
  if (directory.is_remote()) return StagingPrefix(directory, name).path();
  return directory.child(formatted(".{}.tensorgraft-drafts", name.substr(0, longest_staging_name)));
}

}  // namespace

WorkerStaging::WorkerStaging(const Path& directory, const std::string& name)
    : folder_(folder_for(directory, name)) {}

std::string WorkerStaging::write(const std::string& file, std::uint64_t size,
                                 const OutputOptions& options,
                                 const std::function<void(Sink&)>& fill) const {
  if (!folder_.is_remote()) return write_locally(size, options.sync, fill);
  std::string ticket;
  const std::unique_ptr<Sink> sink = StagingPrefix(folder_).upload(
      file, size, options.max_memory / 2, [&](std::string given) { ticket = std::move(given); });
  fill(*sink);
  sink->close(options.sync);
  return ticket;
}

std::string WorkerStaging::write_locally(std::uint64_t size, bool sync,
                                         const std::function<void(Sink&)>& fill) const {
  std::random_device random;
  std::string ticket = formatted("{:08x}{:08x}", random(), random());
  const std::string path = folder_.child(ticket).text();
  try {
    const std::unique_ptr<Sink> sink = folder_.files().create(path, size);
    fill(*sink);
    sink->close(sync);
  } catch (...) {
    folder_.files().remove(path);
    throw;
  }
  return ticket;
}

bool WorkerStaging::holds(const StagedFile& staged, std::uint64_t size) const {
  if (folder_.is_remote()) return StagingPrefix(folder_).holds(staged);
  const Path path = path_of(staged);
  return path.is_file() && path.open()->size() == size;
}

void WorkerStaging::put_note(const std::string& file, const std::string& text) const {
  if (folder_.is_remote()) {
    StagingPrefix(folder_).put_note(note_of(file).name(), text);
    return;
  }
  const std::string ticket =
      write_locally(text.size(), false, [&](Sink& sink) { sink.write(0, bytes_of(text)); });
  folder_.files().rename(folder_.child(ticket).text(), note_of(file).text());
}

Path WorkerStaging::note_of(const std::string& file) const { return folder_.child(file + ".done"); }

Path WorkerStaging::path_of(const StagedFile& staged) const {
  if (!is_plain_file_name(staged.ticket)) {
    throw data_loss("its ticket is damaged").in_file(note_of(staged.file).text());
  }
  return folder_.child(staged.ticket);
}

void WorkerStaging::clear() const {
  if (folder_.exists()) remove_flat_directory(folder_);
}

}  // namespace tensorgraft
