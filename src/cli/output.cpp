#include "cli/output.h"

#include "cli/terminal.h"

namespace tensorgraft::cli {

void recover(const std::string& output, const SaveOptions& options) {
  if (!options.dry_run && complete_interrupted_save(output)) {
    print_notes({{"completed an earlier write here that was cut short"}});
  }
}

SaveResult write(const Checkpoint& checkpoint, const std::string& output,
                 const SaveOptions& options) {
  const DeferredSignals signals;
  SaveResult result = save(checkpoint, output, options);
  print_notes(result.notes);
  return result;
}

}  // namespace tensorgraft::cli
