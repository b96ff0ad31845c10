#include "cli/table_flags.h"

namespace tensorgraft::cli {

FlagGroup table_flags() {
  return {
      "Tables",
      {{"table", {"GLOB"}, "Only these tables; takes any matrix"},
       {"partition-strategy",
        {"[GLOB=]STRATEGY"},
        "How ids lie in parts, where no graph says: div or mod"},
       {"side-table", {"GLOB", "FORMAT"}, "What side files do not record, as in dim=16,dtype=f32"},
       {"vocab", {"GLOB", "FILE"}, "The tokens that stand for these tables' ids"},
       {"vocab-offset", {"[GLOB=]N"}, "How many rows come before the first token"},
       {"dense", {"GLOB"}, "Carry these other weights too, so that they switch with the tables"}}};
}

embeddings::Selection selection_of(const Arguments& arguments) {
  embeddings::Selection selection{.tables = arguments.all("table"),
                                  .strategies = arguments.all("partition-strategy"),
                                  .dense = arguments.all("dense"),
                                  .vocabulary_offsets = arguments.all("vocab-offset")};
  for (const auto& [name, values] : arguments.flags) {
    if (name == "vocab") selection.vocabularies.push_back({values[0], values[1]});
    if (name == "side-table") selection.side_tables.push_back({values[0], values[1]});
    if (name == "cast" && values[0].find('=') == std::string::npos)
      selection.cast_side_tables = parse_dtype(values[0]);
  }
  return selection;
}

}  // namespace tensorgraft::cli
