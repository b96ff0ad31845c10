#pragma once

#include <optional>
#include <span>
#include <vector>

#include "match/link.h"

// The same values in the layouts of different frameworks.

namespace tensorgraft::matching {

/// One way to read a tensor's axes as outputs, inputs and the axes of a filter.
struct Form {
  /// The stored shape with some axes merged or left out, such as those of attention heads.
  Shape merged;
  /// The axes of `merged`: outputs first, then inputs, then the rest.
  Shape order;

  /// The sizes in that order, without trailing ones. Equal for two forms that fit.
  Shape signature() const;
};

inline constexpr std::string_view doubt_about_squares =
    "it is square, and nothing shows whether it needs a transpose as well";

/// What its name and its layer suggest.
Form likely_form(const Weight& weight);

/// The transform that takes `sources` to `targets`; several on one side are parts of the other's
/// outputs. With `loosely`, also where one side is stored against its framework's habit.
/// Empty when shapes or dtypes rule it out.
std::optional<Transform> fit(std::span<Weight* const> sources, std::span<Weight* const> targets,
                             bool loosely);

/// The steps from one form to another of the same signature.
std::vector<Step> steps_between(const Shape& stored, Form from, Form to);

}  // namespace tensorgraft::matching
