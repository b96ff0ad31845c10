#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/cursor.h"
#include "io/damage.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft::gguf {

inline constexpr std::string_view magic = "GGUF";

/// One tensor as the header lists it.
struct TensorInfo {
  std::string name;
  Shape shape;
  std::uint32_t type;
  /// From the start of the file's data.
  std::uint64_t offset;
};

/// The header of one file: a whole model, or a part of a split one.
class GgufFile {
 public:
  explicit GgufFile(SourcePtr file);

  void add_entries(std::vector<Entry>& entries, Damage& damage) const;

  std::vector<TensorInfo> listing;
  std::map<std::string, std::string> metadata;
  /// The keys that `metadata` lacks, since their values are arrays or no UTF-8.
  std::vector<std::string> unread_keys;
  /// Its place among the parts, from 0.
  std::optional<std::uint64_t> split_number;
  std::uint64_t split_count = 1;
  /// The number of tensors in all parts together.
  std::optional<std::uint64_t> split_tensors;

 private:
  /// Returns the file's alignment.
  std::uint64_t take_metadata(Cursor& cursor, std::uint64_t count);
  std::uint64_t start_of(const TensorInfo& listed) const;
  Tensor tensor_of(const TensorInfo& listed, Damage& damage) const;

  SourcePtr file_;
  std::uint64_t data_start_ = 0;
  /// Where each tensor starts in the file, in rising order.
  std::vector<std::uint64_t> starts_;
};

}  // namespace tensorgraft::gguf
