#include "formats/tensorflow/linking.h"

#include <algorithm>
#include <functional>
#include <map>
#include <unordered_map>

#include "checkpoint/lineage.h"
#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/tensorflow.h"
#include "tensorgraft/files.h"

namespace tensorgraft::tensorflow {
namespace {

void for_each_stored_range(const Tensor& tensor,
                           const std::function<void(const SourceRange&)>& visit) {
  const auto add = [&](const Extent& extent) {
    if (extent.range.size > 0) visit(extent.range);
  };
  if (const Extent* strings = extent_of_strings(tensor)) return add(*strings);
  tensor.impl().for_each_extent(add);
}

struct DataFile {
  std::uint64_t size = 0;
  /// By the offset of a stored tensor: the most of its elements that one tensor of the output has.
  std::unordered_map<std::uint64_t, std::int64_t> published{};
  /// The sizes of the ranges that are known to give nothing away, by their offsets.
  std::unordered_map<std::uint64_t, std::uint64_t> harmless{};
};

using DataFiles = std::map<std::string, DataFile>;

/// `stored` is the checkpoint that some of the files belong to.
void find_harmless_ranges(const Checkpoint& stored, DataFiles& files) {
  const auto is_published = [&](const Entry& entry) {
    bool published = true;
    for_each_stored_range(entry.tensor, [&](const SourceRange& range) {
      const auto file = files.find(range.source->name());
      published &=
          file != files.end() && file->second.published[range.offset] >= entry.tensor.elements();
    });
    return published;
  };
  const bool has_all_weights = std::ranges::all_of(stored.entries(), [&](const Entry& entry) {
    return entry.role != Role::weight || is_published(entry);
  });
  for (const Entry& entry : stored.entries()) {
    bool is_harmless = has_all_weights || is_published(entry);
    if (!is_harmless && entry.role != Role::weight) {
      // A weight can be worked out from some slots, such as FTRL's.
      const Entry* weight = stored.find(entry.variable);
      is_harmless = entry.role != Role::slot || (weight != nullptr && is_published(*weight));
    }
    if (!is_harmless) continue;
    for_each_stored_range(entry.tensor, [&](const SourceRange& range) {
      if (const auto file = files.find(range.source->name()); file != files.end())
        file->second.harmless[range.offset] = range.size;
    });
  }
}

}  // namespace

LinkableFiles::LinkableFiles(std::span<const Entry> output) {
  DataFiles files;
  for (const Entry& entry : output) {
    // Only a plain copy counts: padding or a join can hide a cut, and a mean hides its terms.
    const std::vector<Region> regions = regions_of(entry);
    if (regions.size() != 1 || regions[0].kind != Region::Kind::copied) continue;
    for_each_stored_range(entry.tensor, [&](const SourceRange& range) {
      DataFile& file = files[range.source->name()];
      file.size = range.source->size();
      file.published[range.offset] =
          std::max(file.published[range.offset], entry.tensor.elements());
    });
  }
  std::set<std::string> prefixes;
  for (const auto& [name, file] : files) {
    if (const std::size_t end = name.rfind(data_suffix); end != std::string::npos)
      prefixes.insert(name.substr(0, end));
  }
  for (const std::string& prefix : prefixes) {
    try {
      find_harmless_ranges(tensorgraft::open(prefix), files);
    } catch (const Error&) {
      // Without their index nothing is known of the files, so they are copied.
      continue;
    }
  }
  for (const auto& [name, file] : files) {
    std::uint64_t harmless = 0;
    for (const auto& [offset, size] : file.harmless) harmless += size;
    if (harmless == file.size) names_.insert(name);
  }
}

}  // namespace tensorgraft::tensorflow
