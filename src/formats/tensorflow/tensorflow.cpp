#include "formats/tensorflow/tensorflow.h"

#include "base/errors.h"
#include "base/text.h"
#include "codec/sstable.h"
#include "formats/roles.h"
#include "formats/shards.h"
#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/object_key.h"
#include "formats/tensorflow/paths.h"
#include "formats/tensorflow/v1.h"

namespace tensorgraft::tensorflow {
namespace {

void read_object_graph(const Path& prefix, std::span<Entry> entries, TensorFlowExtras& extras,
                       Damage& damage) {
  for (const Entry& entry : entries) {
    if (entry.role != Role::bookkeeping || entry.tensor.elements() != 1) continue;
    damage.attempt(prefix.text(), entry.name, [&] {
      extras.object_graph = ObjectGraph::parse(entry.tensor.read_strings().front());
    });
  }
  if (extras.object_graph) assign_roles(*extras.object_graph, entries);
}

Checkpoint open(const Candidate& located, Damage& damage) {
  damage.note_checksums_apart();
  const Path& prefix = located.path;
  const std::vector<Path> v1_files = v1_files_of(prefix);
  std::vector<Entry> entries = v1_files.empty() ? read_bundle(prefix, damage) : read_v1(v1_files);
  infer_roles_from_names(entries);

  auto extras = std::make_shared<TensorFlowExtras>();
  extras->base_name = prefix.name();
  extras->is_v1 = !v1_files.empty();
  extras->in_saved_model = is_saved_model_prefix(prefix);
  if (prefix.plus(meta_suffix).is_file()) extras->meta_graph = prefix.plus(meta_suffix).absolute();
  extras->signature = signature_of(entries);
  read_object_graph(prefix, entries, *extras, damage);

  std::string description = v1_files.empty() ? "TensorFlow V2" : "TensorFlow V1";
  if (extras->in_saved_model) description = "TensorFlow SavedModel";
  return Checkpoint(std::move(entries), {.format = std::string(format_name),
                                         .description = std::move(description),
                                         .path = prefix.text(),
                                         .separator = '/',
                                         .extras = std::move(extras)});
}

}  // namespace

std::vector<std::string> TensorFlowExtras::contents() const {
  if (in_saved_model) return {"the SavedModel's graph and assets"};
  if (meta_graph) return {"the graph in " + in_quotes(meta_graph->name())};
  return {};
}

std::uint64_t signature_of(std::span<const Entry> entries) {
  std::uint64_t signature = 0;
  for (const Entry& entry : entries) {
    std::uint64_t hash = std::hash<std::string>()(entry.name);
    const auto mix = [&](std::uint64_t value) {
      hash = std::rotl(hash ^ value, 23) * 0x9e3779b97f4a7c15;
    };
    mix(entry.name == entry.origin ? 1 : 0);
    mix(static_cast<std::uint64_t>(entry.tensor.dtype()));
    mix(entry.partitions.size());
    for (const std::int64_t size : entry.tensor.shape()) mix(size);
    signature += hash;
  }
  return signature;
}

ObjectGraph object_graph_of(const Checkpoint& checkpoint) {
  const auto* extras = extras_of<TensorFlowExtras>(checkpoint);
  if (extras == nullptr || !extras->object_graph) return {};
  ObjectGraph graph = *extras->object_graph;
  update_object_graph(graph, checkpoint.entries());
  return graph;
}

FormatReader reader() { return {locate_prefix, open}; }

}  // namespace tensorgraft::tensorflow
