#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "match/layout/link.h"
#include "match/values/samples.h"

// Testing a link on its values, and finding what it lacks.

namespace tensorgraft::matching {

/// How alike the targets are to what `recipe` makes of the sources.
Likeness likeness_under(const Link& link, const Recipe& recipe);

/// A change of a link's recipe. It is a function, so that a bias can follow its weight.
using Repair = std::function<void(Recipe& recipe, const Link& link)>;

struct Diagnosis {
  /// Makes the link give the target's values, if any known change does.
  Repair repair{};
  /// Whether a line of the target has the source's values in another order.
  bool is_scrambled = false;
  bool is_correlated = false;
};

/// Tries a transpose of squares, parts that go head by head, rows in another order, and arithmetic.
Diagnosis diagnose(const Link& link);

}  // namespace tensorgraft::matching
