#pragma once

#include <cstddef>
#include <cstdint>

/// Bounds on what lies outside the memory budget. docs/reliability.md lists them for users.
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
/// What a file inflates or copies into memory: this much, and so many times its own size. A byte of
/// a pickle can become 40 in memory.
inline constexpr std::uint64_t inflation_allowance = std::uint64_t{2} << 20;
inline constexpr std::uint64_t inflation_ratio = 8;
constexpr std::uint64_t inflation(std::uint64_t file_bytes) {
  return inflation_allowance + (inflation_ratio * file_bytes);
}
/// The keys of a sorted table share their starts. TensorFlow's add up to at most 16 times the
/// block.
inline constexpr std::uint64_t key_expansion = 64;
inline constexpr std::uint64_t npy_header_bytes = 1 << 20;
/// A view or a sparse tensor is vast when it is above this size, and so many times its file's.
/// One job reads only so much of those.
inline constexpr std::uint64_t vast_bytes = std::uint64_t{64} << 30;
inline constexpr std::uint64_t vast_ratio = 1024;
inline constexpr std::uint64_t vast_read_bytes = 16 << 20;
/// Backtracking steps of one regular expression on one name.
inline constexpr std::uint32_t regex_steps = 1'000'000;

}  // namespace tensorgraft::limits
