#pragma once

#include "formats/writer.h"

namespace tensorgraft::tensorflow {

/// Plans the state file that names `prefix` as the latest checkpoint. One that belongs to another
/// run is left alone unless `takes_over`. That gets a note, or a concern if `must_open`, which is
/// for an output that the user expects training or the directory to lead to.
void add_state_file(const Path& prefix, bool takes_over, bool must_open, WritePlan& plan);

}  // namespace tensorgraft::tensorflow
