#include "formats/rewriter.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

/// The content of a patched file, from first byte to last. Kept bytes are tensors too, so that
/// they are copied in parallel, and pass the ledger.
std::vector<Patch> with_kept_bytes(const SourcePtr& file, std::vector<Patch> patches) {
  std::ranges::stable_sort(patches, {},
                           [](const Patch& one) { return std::pair(one.offset, one.size); });
  std::vector<Patch> parts;
  std::uint64_t position = 0;
  const auto keep_until = [&](std::uint64_t end) {
    if (end < position) throw data_loss("two tensors overlap").in_file(file->name());
    file->require(position, end - position);
    if (end == position) return;
    const auto extent =
        std::make_shared<const Extent>(Extent{{file, position, end - position}, {}});
    parts.push_back({position, end - position, {}, raw_bytes({}, extent)});
  };
  for (Patch& patch : patches) {
    keep_until(patch.offset);
    position = patch.offset + patch.size;
    parts.push_back(std::move(patch));
  }
  keep_until(file->size());
  return parts;
}

const Original& original_of(const Checkpoint& checkpoint) {
  return *extras_of<Original>(checkpoint);
}

Destination destination_of_copy(const Path& path, const Checkpoint& checkpoint,
                                const SaveOptions& options) {
  if (options.shard_size > 0)
    throw invalid_argument("a copy keeps the files of its original; leave --shard-size out");
  if (!path.means_directory()) return {path.parent(), path.name()};
  return {.directory = path,
          .name = "model" + original_of(checkpoint).extension(),
          .stands_for_directory = true};
}

WritePlan plan_of_copy(const Checkpoint& checkpoint, const Destination& destination,
                       const SaveOptions& /*options*/) {
  const Original& original = original_of(checkpoint);
  WritePlan plan = original.copy_with(original.changed_in(checkpoint), destination);
  plan.carries_extras = true;
  return plan;
}

}  // namespace

void add_patched(Segments& out, const SourcePtr& file, std::vector<Patch> patches) {
  for (Patch& part : with_kept_bytes(file, std::move(patches))) {
    if (!part.literal.empty()) out.add_literal(std::move(part.literal));
    if (part.tensor) out.add_tensor(*part.tensor, part.name);
  }
}

void add_patched(zip::Writer& archive, Segments& out, std::string name, const SourcePtr& file,
                 std::vector<Patch> patches) {
  std::vector<Patch> parts = with_kept_bytes(file, std::move(patches));
  std::uint64_t size = 0;
  for (const Patch& part : parts) size += part.new_size();
  archive.add(std::move(name), size, [&]() -> zip::Writer::CrcOf {
    constexpr CrcKind kind = CrcKind::crc32;
    std::uint32_t of_literals = 0;
    std::vector<std::pair<std::shared_ptr<const PendingCrc>, std::uint64_t>> pending;
    std::uint64_t after = size;
    for (Patch& part : parts) {
      after -= part.literal.size();
      of_literals ^= crc_share(kind, crc_of(kind, bytes_of(part.literal)), after);
      if (!part.literal.empty()) out.add_literal(std::move(part.literal));
      if (!part.tensor) continue;
      after -= part.tensor->bytes();
      pending.emplace_back(out.add_tensor(*part.tensor, part.name, kind), after);
    }
    return [of_literals, pending = std::move(pending)] {
      std::uint32_t crc = of_literals;
      for (const auto& [own, following] : pending) crc ^= crc_share(kind, own->value, following);
      return crc;
    };
  });
}

Original::Original(std::span<const Entry> entries) : entries_(entries.begin(), entries.end()) {}

const Entry& Original::as_opened(std::string_view name) const {
  return *std::ranges::find(entries_, name, &Entry::name);
}

std::vector<const Entry*> Original::changed_in(const Checkpoint& checkpoint) const {
  const auto refusal = [&](const std::string& difference) {
    return invalid_argument(
        "a {} file is written as a copy of its original with other values, but {}. Build the new "
        "model, and graft into its file; or write another format, such as .safetensors",
        extension(), difference);
  };
  std::vector<const Entry*> changed;
  for (const Entry& own : entries_) {
    const Entry* entry = checkpoint.find(own.name);
    if (entry == nullptr) throw refusal(in_quotes(own.name) + " is gone");
    const Tensor& tensor = entry->tensor;
    if (tensor.dtype() != own.tensor.dtype() || tensor.shape() != own.tensor.shape()) {
      throw refusal(formatted("{} has become {} {}", in_quotes(own.name), name_of(tensor.dtype()),
                              to_string(tensor.shape())));
    }
    if (&tensor.impl() != &own.tensor.impl()) changed.push_back(entry);
  }
  if (const std::size_t count = checkpoint.all_entries().size(); count > entries_.size())
    throw refusal("the edits have added " + counted(count - entries_.size(), "tensor"));
  return changed;
}

Checkpoint with_merged_weights_apart(const Checkpoint& target) {
  if (extras_of<Original>(target) == nullptr ||
      target.entries().size() == target.all_entries().size())
    return target;
  std::vector<Entry> entries(target.all_entries().begin(), target.all_entries().end());
  for (Entry& entry : entries) {
    entry.implied = false;
    entry.tie = 0;
  }
  return Checkpoint(std::move(entries), target.traits());
}

FormatWriter rewriter(std::string_view name, std::vector<std::string_view> extensions) {
  return {
      .name = name,
      .extensions = std::move(extensions),
      .holds = [](DType /*dtype*/) { return true; },
      .holds_aliases = true,
      .holds_metadata = true,
      .needs_original = true,
      .destination = destination_of_copy,
      .plan = plan_of_copy,
      .is_default_for = [](const Checkpoint& one) { return one.traits().is_warm_start; },
  };
}

}  // namespace tensorgraft
