#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

/// Bounds on what lies outside the memory budget. docs/reference/reliability.md lists them for
/// users.
namespace tensorgraft::limits {

inline constexpr std::size_t rank = 64;
/// The processes of a distributed run.
inline constexpr std::int64_t ranks = 1 << 16;
inline constexpr std::size_t name_bytes = 8192;
inline constexpr std::uint64_t tensor_bytes = std::uint64_t{1} << 62;
/// The size of a spec, a graph, a text file, or one block of an index.
inline constexpr std::uint64_t document_bytes = std::uint64_t{1} << 31;
inline constexpr std::size_t formula_bytes = 1 << 16;
/// The depth of nested JSON values, of formulas, and of rules files that include rules files.
inline constexpr int nesting = 200;
inline constexpr int pickle_nesting = 2000;
/// Shared references can give a small pickle any number of names. Listing may visit `pickle_steps`
/// values, plus `pickle_steps_per_node` for each container that the pickle stores.
inline constexpr std::uint64_t pickle_steps = 200'000;
inline constexpr std::uint64_t pickle_steps_per_node = 16;
/// How many bytes may be inflated or copied from a file into memory: the allowance, plus the ratio
/// times the file's size. Both are low because a byte of a pickle can take 40 once parsed.
inline constexpr std::uint64_t inflation_allowance = std::uint64_t{2} << 20;
inline constexpr std::uint64_t inflation_ratio = 8;
constexpr std::uint64_t inflation(std::uint64_t file_bytes) {
  return inflation_allowance + (inflation_ratio * file_bytes);
}
/// The highest compression ratio of deflate.
inline constexpr std::uint64_t deflate_ratio = 1032;
/// The total size of what an archive holds. Only one that is compressed twice, or whose members
/// overlap, can hold more.
constexpr std::uint64_t unpacked(std::uint64_t file_bytes) {
  return (std::uint64_t{128} << 20) + (deflate_ratio * file_bytes);
}
/// The layers around a file: each tar, zip and gzip is one.
inline constexpr int archive_nesting = 4;
/// The links that one path in an archive may pass.
inline constexpr int archive_links = 40;
/// The keys of a sorted table are prefix-compressed, and may expand to this many times their block.
/// TensorFlow's expand at most 16 times.
inline constexpr std::uint64_t key_expansion = 64;
/// The strings and messages of an ONNX graph, besides one for every 8 bytes of its file.
inline constexpr std::uint64_t graph_fields = 1 << 20;
inline constexpr std::uint64_t npy_header_bytes = 1 << 20;
/// The total size up to which a file's broadcast and sparse tensors may be read whole. The dense
/// size of a matrix with a few values in each row grows with the square of the file's size.
constexpr std::uint64_t expansion(std::uint64_t file_bytes) {
  const std::uint64_t squared = std::min<std::uint64_t>(file_bytes, 4 << 20);
  return (std::uint64_t{128} << 20) + std::max(squared * squared / 256, 1024 * file_bytes);
}
/// How much one job may read of the tensors that exceed expansion().
inline constexpr std::uint64_t oversized_read_bytes = 16 << 20;
/// Backtracking steps of one regular expression on one name.
inline constexpr std::uint32_t regex_steps = 1'000'000;

}  // namespace tensorgraft::limits
