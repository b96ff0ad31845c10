#include "cli/output.h"

#include "base/errors.h"
#include "base/url.h"
#include "cli/cluster.h"
#include "cli/terminal.h"
#include "formats/damaged.h"
#include "output/file_tasks.h"

namespace tensorgraft::cli {

void recover(const std::string& output, const SaveOptions& options) {
  // In a store, looking costs requests; and only --force can have left anything to find.
  if (options.dry_run || Part::is_worker() || (is_url(output) && !options.force)) return;
  const OpenedFiles no_inputs;
  if (!is_url(output)) {
    if (undo_interrupted_save(output)) print_notes({{recovery_note}});
  } else if (complete_interrupted_save(output)) {
    // A store cannot go back, and going on would edit a checkpoint in place twice.
    throw already_exists(
        "completed an earlier write here that was cut short, and did nothing else. If this was a "
        "repeat of that write, the output is ready; otherwise run the command again")
        .in_file(output);
  }
}

SaveResult write(const Checkpoint& checkpoint, const std::string& output,
                 const SaveOptions& options) {
  const std::optional<Cluster> cluster =
      Part::cluster([&] { return save_tasks(checkpoint, output, options); });
  const DeferredSignals signals;
  SaveResult result = save(checkpoint, output, options, cluster ? &*cluster : nullptr);
  print_notes(result.notes);
  return result;
}

}  // namespace tensorgraft::cli
