#pragma once

#include <algorithm>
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
/// How large the broadcast and sparse tensors of a file may be together, and still be read whole. A
/// sparse matrix with a few values in each row grows with the square of its file.
constexpr std::uint64_t expansion(std::uint64_t file_bytes) {
  const std::uint64_t squared = std::min<std::uint64_t>(file_bytes, 4 << 20);
  return (std::uint64_t{128} << 20) + std::max(squared * squared / 256, 1024 * file_bytes);
}
/// What one job reads of those beyond that.
inline constexpr std::uint64_t oversized_read_bytes = 16 << 20;
/// Backtracking steps of one regular expression on one name.
inline constexpr std::uint32_t regex_steps = 1'000'000;

}  // namespace tensorgraft::limits
