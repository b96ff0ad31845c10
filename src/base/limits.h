#pragma once

#include <cstddef>
#include <cstdint>

/// Bounds on what lies outside the memory budget. docs/architecture.md lists them for users.
namespace tensorgraft::limits {

inline constexpr std::size_t rank = 64;
inline constexpr std::size_t name_bytes = 8192;
inline constexpr std::uint64_t tensor_bytes = std::uint64_t{1} << 62;
/// A spec, a graph, a text file, or one block of an index.
inline constexpr std::uint64_t document_bytes = std::uint64_t{1} << 31;
/// JSON within JSON, and rules files within rules files.
inline constexpr int nesting = 200;
inline constexpr int pickle_nesting = 2000;
/// Shared references can give a small pickle any number of names. Listing may visit this many
/// values, and so many more for each container that the pickle really has.
inline constexpr std::uint64_t pickle_steps = 200'000;
inline constexpr std::uint64_t pickle_steps_per_node = 16;
/// A compressed pickle is inflated in memory: to this size, and so many times its own.
inline constexpr std::uint64_t inflation_allowance = std::uint64_t{64} << 20;
inline constexpr std::uint64_t inflation_ratio = 32;
/// Backtracking steps of one regular expression on one name.
inline constexpr std::uint32_t regex_steps = 1'000'000;

}  // namespace tensorgraft::limits
