#pragma once

#include <span>
#include <string>

#include "port/compare/alignment.h"

// The likely reason why a layer goes wrong, for people.

namespace tensorgraft::porting {

/// For a site that gets the right input and gives a wrong output.
std::string cause_in_site(const Alignment& alignment, const Site& site);

/// For the code of a call that gets right values from the sites `before`, and gives the wrong
/// `node`. `wanted` is the reference's node, if it is known.
std::string cause_in_code(const Alignment& alignment, const Call& call,
                          std::span<const Site* const> before, std::size_t node,
                          std::optional<std::size_t> wanted);

/// Whether the site gives the reference's values, but with its features in another order.
bool is_reordered(const Alignment& alignment, const Site& site);

/// Why a layer that is never fused is wrong by its weights alone: the reference has tensors of
/// their size, but none with their values. Empty if it has. This serves where no input is
/// recognised.
std::string cause_in_weights(const Alignment& alignment, const Site& site);

/// Whether the site's weight has the values of its counterpart's, in any order.
bool has_same_values(const Alignment& alignment, const Site& site);

}  // namespace tensorgraft::porting
