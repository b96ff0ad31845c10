#include "cli/table_flags.h"

namespace tensorgraft::cli {

FlagGroup table_flags() {
  return {"Tables",
          {{"table", {"GLOB"}, "Only these tables; takes any matrix, such as a PyTorch embedding"},
           {"partition-strategy",
            {"[GLOB=]STRATEGY"},
            "How ids lie in parts, where no graph says: div or mod"},
           {"dense", {"GLOB"}, "Carry these other weights too, so that they switch with the tables"}}};
}

embeddings::Selection selection_of(const Arguments& arguments) {
  return {.tables = arguments.all("table"),
          .strategies = arguments.all("partition-strategy"),
          .dense = arguments.all("dense")};
}

}  // namespace tensorgraft::cli
