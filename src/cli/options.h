#pragma once

#include <vector>

#include "cli/command.h"
#include "tensorgraft/edit.h"
#include "tensorgraft/files.h"
#include "tensorgraft/inspect.h"

// Flags that several commands share, each group beside what it turns into.

namespace tensorgraft::cli {

FlagGroup common_flags();
JobOptions job_of(const Arguments& arguments);
Rendering rendering_of(const Arguments& arguments);

FlagGroup edit_flags();
std::vector<Edit> edits_of(const Arguments& arguments);

inline const Flag accept_checks_flag{
    "accept", {"KIND[=GLOB]"}, "Close the checks of this kind, or only for the matching tensors"};

inline const Flag ray_flag{
    "ray", {"ADDRESS"}, "Spread the work over a Ray cluster, such as auto or ray://head:10001"};

FlagGroup output_flags();
SaveOptions save_options_of(const Arguments& arguments);

/// The value of -o. Throws invalid_argument without one.
std::string required_output(const Arguments& arguments);

/// A value of `flag` that is a real number.
double real_value_of(std::string_view text, std::string_view flag);

/// The value of a flag that takes a whole number from `least` on.
std::optional<unsigned> number_of(const Arguments& arguments, std::string_view flag,
                                  unsigned least);

}  // namespace tensorgraft::cli
