#include "embeddings/row_ids.h"

#include <numeric>

#include "base/text.h"
#include "kernels/sha256.h"

namespace tensorgraft::embeddings {

RowIds RowIds::counting(std::int64_t first, std::int64_t end) {
  RowIds ids{std::vector<std::int64_t>(end - first)};
  std::iota(ids.numbers.begin(), ids.numbers.end(), first);
  return ids;
}

RowIds RowIds::slice(std::size_t first, std::size_t end) const {
  if (tokens.empty()) return {{numbers.data() + first, numbers.data() + end}};
  return {.tokens = {tokens.data() + first, tokens.data() + end}};
}

std::string RowIds::shown(std::size_t i) const {
  return tokens.empty() ? std::to_string(numbers[i]) : in_quotes(tokens[i]);
}

std::uint64_t RowIds::place(std::size_t i) const {
  // A reader in any language can compute both with its standard library.
  if (tokens.empty()) return static_cast<std::uint64_t>(numbers[i]) * 0x9E3779B97F4A7C15;
  Sha256 hash;
  hash.add(bytes_of(tokens[i]));
  return load<std::uint64_t>(hash.bytes().data());
}

}  // namespace tensorgraft::embeddings
