#include "io/damage.h"

#include <algorithm>

#include "base/limits.h"

namespace tensorgraft {

void Damage::add(Error error) {
  const std::optional<std::string>& tensor = error.tensor();
  if (!tensor || lost_.insert(*tensor).second) errors_.push_back(std::move(error));
}

void Damage::lose(const std::string& tensor, const Error& cause) {
  Error error(cause.kind(), cause.cause());
  if (const std::optional<std::uint64_t> offset = cause.offset()) error.at_offset(*offset);
  add(error.in_file(cause.file()).in_tensor(tensor));
}

void Damage::require(const SourceRange& range, std::string_view tensor) {
  const Source& file = *range.source;
  if (attempt(file.name(), tensor, [&] { file.require(range.offset, range.size); })) return;
  if (fits(range.offset, range.size, limits::tensor_bytes)) {
    expect_size(file, range.offset + range.size);
  }
}

void Damage::expect_size(const Source& file, std::uint64_t size) {
  if (size <= file.size()) return;
  std::uint64_t& missing = missing_bytes_[file.name()];
  missing = std::max(missing, size - file.size());
}

}  // namespace tensorgraft
