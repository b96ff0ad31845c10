#pragma once

#include "match/link.h"

// Tensors with a row for each token: they grow, and they serve under several names.

namespace tensorgraft::matching {

inline constexpr std::string_view doubt_about_tables =
    "a table with another name may hold the rows of another feature";

/// Whether both are token tables that differ only in their number of rows.
bool differ_in_vocabulary(const Layer& source, const Layer& target);

/// Links a token table whose vocabulary changed, and what else has its size. Unless the models
/// `share_names`, a large change is taken to be another tokenizer.
void link_resized(Model& source, Model& target, bool share_names, Links& links);

/// Gives a target's tied names the source of their group. Where the target cannot say what is
/// tied, an output layer or a second table with no source of its own is taken to be.
void link_tied(Model& source, Model& target, Links& links);

}  // namespace tensorgraft::matching
