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
/// Backtracking steps of one regular expression on one name.
inline constexpr std::uint32_t regex_steps = 1'000'000;

}  // namespace tensorgraft::limits
