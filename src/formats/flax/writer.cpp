#include "base/names.h"
#include "formats/flax/flax.h"
#include "formats/model_folder.h"
#include "formats/rewriter.h"

namespace tensorgraft::flax {
namespace {

FormatWriter file_writer() { return rewriter(format_name, {file_extension}); }

/// Loaders look for a file by its name, so a copy in a directory keeps that.
Destination destination_of(const Path& path, const Checkpoint& checkpoint,
                           const SaveOptions& options) {
  Destination destination = file_writer().destination(path, checkpoint, options);
  if (std::optional<Destination> folder = model_folder::folder_of_copy(path, checkpoint))
    return *folder;
  if (path.means_directory()) destination.name = last_segment(checkpoint.traits().path, '/');
  return destination;
}

WritePlan plan_of(const Checkpoint& checkpoint, const Destination& destination,
                  const SaveOptions& options) {
  WritePlan plan = file_writer().plan(checkpoint, destination, options);
  if (destination.is_folder) model_folder::complete_copy(checkpoint, destination, plan);
  return plan;
}

}  // namespace

FormatWriter writer() {
  FormatWriter writer = file_writer();
  writer.destination = destination_of;
  writer.plan = plan_of;
  return writer;
}

}  // namespace tensorgraft::flax
