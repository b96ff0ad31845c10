#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/reader.h"
#include "io/damage.h"
#include "io/source.h"
#include "tensorgraft/checkpoint.h"

// Readers for one format's bytes inside another format's file.

namespace tensorgraft {

/// Whether a safetensors header starts at `offset`.
bool starts_safetensors(const Source& file, std::uint64_t offset);

/// The tensors of the safetensors data that reaches from `offset` to the end of the file.
std::vector<Entry> read_safetensors(const SourcePtr& file, std::uint64_t offset, Damage& damage);

/// What a plain pickle holds.
struct PickledArrays {
  std::vector<Entry> entries;
  std::vector<Amendment> amendments;
  /// The names of the values that are no arrays of numbers.
  std::vector<std::string> other_values;
  /// As Extras::weights_node().
  std::string weights_node;
  std::vector<std::string> notes;
};

/// The arrays and tensors in what pickle.dump() wrote, with names that start with `prefix`.
PickledArrays read_pickled_arrays(const SourceRange& pickles, std::string_view prefix,
                                  Damage& damage);

/// Appends entries that were read by themselves, and keeps their ties apart from those that are
/// there. The number of a tie must not exceed the count of its entries.
inline void append_entries(std::vector<Entry> more, std::vector<Entry>& entries) {
  const auto before = static_cast<std::uint32_t>(entries.size());
  for (Entry& entry : more) {
    if (entry.tie != 0) entry.tie += before;
    entries.push_back(std::move(entry));
  }
}

/// For a file that is one pickle. Throws unimplemented if it holds no array.
Contents contents_of(PickledArrays found, Traits traits);

}  // namespace tensorgraft
