#pragma once

#include "formats/writer.h"

namespace tensorgraft {

/// Adds the checkpoint's attachments to the plan of a model folder. For any other output it notes
/// what is not copied, and raises a concern about lost rows of tables. A writer that carries rows
/// has added those itself.
void add_attachments(const Checkpoint& checkpoint, const Destination& destination,
                     const SaveOptions& options, WritePlan& plan);

}  // namespace tensorgraft
