#pragma once

#include <string>
#include <vector>

#include "match/layout/link.h"
#include "match/pairing/pair.h"
#include "port/trace/sites.h"

// The weights of which the runs show nothing: tied names, and those that no input reaches.

namespace tensorgraft::porting {

/// Adds links for tied names, and those of the match that can be trusted for weights that the
/// search left free. Marks all linked weights as taken. Returns the names that only the match
/// vouches for.
std::vector<std::string> complete(matching::Links& links, const matching::Links& matched,
                                  const matching::Model& target, const Sites& used);

/// The model's free weights that no run used, though a free weight of the source may be theirs.
std::vector<std::string> open_weights(const matching::Sides<const matching::Model*>& models,
                                      const Sites& used);

/// The first attention layer that passes its values on unmixed, as for a single token. Such a run
/// says nothing of queries and keys. Null if there is none.
const Site* idle_attention(const Sites& sites, const Trace& trace);

}  // namespace tensorgraft::porting
