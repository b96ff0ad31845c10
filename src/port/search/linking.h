#pragma once

#include <optional>

#include "port/search/layouts.h"
#include "port/search/pairings.h"

// From a pairing and its layout to the links between tensors.

namespace tensorgraft::porting {

/// A link for each tensor of the targets that is still free and that the sources can fill.
/// `made` has the links so far: a source that serves again is copied from where it went first.
Links links_of(const Pairing& pairing, Pairings& pairings, const Links& made);

/// Whether the link makes a tensor of another shape than its target's, as the bias of a layer that
/// was paired wrongly may.
bool is_misfit(const Link& link);

/// The rows of each part between the recipe's steps, if each link has them on the recipe's axis.
std::optional<Shape> parts_of(const Links& links);

/// Adds a step at the very end, for each target that has a vector or a matrix of this `width` along
/// its inputs. `make` takes the target's shape and that axis.
void reorder_inputs(Links& links, const Site& target, const Sites& sites, std::int64_t width,
                    const std::function<matching::Step(const Shape&, std::size_t)>& make);

/// The step that puts an axis into the order that an activation has.
matching::Step step_for(const Agreement& agreement, const Shape& shape, std::size_t axis);

/// torch's recurrent layers have a bias for the input and one for the state, and a cell that is
/// written out may have only their sum. If so, this adds the other bias to the links of `pair`.
void add_second_bias(Links& links, const Sides<const Site*>& pair,
                     const Sides<const Sites*>& sites);

/// The links that follow from the weight's: zeros for a bias, and the length of weight norm.
Links derived_links(const Site& target, const Site& source, const Links& links);

}  // namespace tensorgraft::porting
