#include "formats/flax/original.h"

#include <unordered_map>

#include "base/names.h"
#include "base/text.h"
#include "codec/msgpack.h"
#include "formats/flax/flax.h"
#include "formats/pytree_training.h"
#include "tensor/kinds.h"

namespace tensorgraft::flax {
namespace {

using pytree::Leaf;

bool counts_progress(const Leaf& leaf) {
  const std::string_view key = last_segment(leaf.name, pytree::separator);
  return std::holds_alternative<std::int64_t>(leaf.value) &&
         (pytree::names_step(leaf.name) || key == "global_step" || key == "epoch");
}

/// The counter of this name, whether the checkpoint has it as a tensor or as a plain number.
std::optional<std::int64_t> counter_in(const Checkpoint& checkpoint, const std::string& name) {
  const Entry* entry = checkpoint.find(name);
  if (entry != nullptr && entry->tensor.elements() == 1 && entry->tensor.has_values() &&
      info(entry->tensor.dtype()).kind == DTypeKind::integer) {
    std::string bytes(sizeof(std::int64_t), '\0');
    entry->tensor.read(mutable_bytes_of(bytes).first(entry->tensor.bytes()));
    return load<std::int64_t>(bytes.data());
  }
  const ExtrasPtr& extras = checkpoint.traits().extras;
  for (const OtherValue& value : extras ? extras->values() : std::vector<OtherValue>()) {
    if (value.name == name) return parse_unsigned(value.json);
  }
  return std::nullopt;
}

/// Each of the leaf's ranges takes the next elements of the entry.
void add_patches(const Leaf& leaf, const Entry& entry, std::vector<Patch>& patches) {
  const std::int64_t width = info(entry.tensor.dtype()).cell_bytes;
  std::int64_t start = 0;
  for (const SourceRange& range : leaf.ranges) {
    const std::int64_t count = static_cast<std::int64_t>(range.size) / width;
    const Tensor part =
        leaf.ranges.size() == 1
            ? entry.tensor
            : slice_along(reshape(entry.tensor, {entry.tensor.elements()}), 0, start, count);
    patches.push_back({range.offset, range.size, {}, part, entry.name});
    start += count;
  }
}

class FlaxFile final : public Original {
 public:
  FlaxFile(SourcePtr file, std::vector<Leaf> leaves, std::span<const Entry> entries)
      : Original(entries),
        file_(std::move(file)),
        leaves_(std::move(leaves)),
        others_(leaves_, entries) {}

  std::vector<std::string> contents() const override { return others_.contents(); }
  std::vector<OtherValue> values() const override { return others_.values(); }
  std::string weights_node() const override { return others_.weights_node(); }
  std::optional<TrainingState> training_state(const Checkpoint& checkpoint) const override {
    return others_.training_state(checkpoint);
  }

  /// A new TrainState has its step as a plain number, which no tensor of the source would reach.
  ExtrasPtr with_progress_of(const Checkpoint& source, const Checkpoint& /*own*/,
                             std::vector<std::string>& taken) const override {
    auto resumed = std::make_shared<FlaxFile>(*this);
    for (const Leaf& leaf : leaves_) {
      if (!counts_progress(leaf)) continue;
      const std::optional<std::int64_t> count = counter_in(source, leaf.name);
      if (!count) continue;
      resumed->counters_.push_back(
          {leaf.ranges[0].offset, leaf.ranges[0].size, msgpack::encoded_integer(*count)});
      taken.push_back(leaf.name);
    }
    return resumed;
  }

  std::string extension() const override { return std::string(file_extension); }

  WritePlan copy_with(std::span<const Entry* const> changed,
                      const Destination& destination) const override {
    std::unordered_map<std::string_view, const Leaf*> arrays;
    for (const Leaf& leaf : leaves_) {
      if (std::holds_alternative<Tensor>(leaf.value)) arrays.emplace(leaf.name, &leaf);
    }
    std::vector<Patch> patches = counters_;
    for (const Entry* entry : changed) add_patches(*arrays.at(entry->name), *entry, patches);
    WritePlan plan;
    add_patched(plan.files.emplace_back(OutputFile{destination.name, Stage::index}).segments, file_,
                std::move(patches));
    return plan;
  }

 private:
  SourcePtr file_;
  std::vector<Leaf> leaves_;
  pytree::OtherLeaves others_;
  std::vector<Patch> counters_;
};

}  // namespace

ExtrasPtr original_of(SourcePtr file, std::vector<Leaf> leaves, std::span<const Entry> entries) {
  return std::make_shared<const FlaxFile>(std::move(file), std::move(leaves), entries);
}

}  // namespace tensorgraft::flax
