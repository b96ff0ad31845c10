#include "formats/tensorflow/graph_files.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "checkpoint/naming.h"
#include "formats/tensorflow/paths.h"
#include "formats/tensorflow/tensorflow.h"

namespace tensorgraft::tensorflow {
namespace {

constexpr int deepest_asset = 8;

void list_below(const Path& folder, const std::string& name, int depth,
                std::vector<std::string>& files) {
  const Path path = folder.child(name);
  if (path.is_file()) files.push_back(name);
  for (const std::string& child : depth < deepest_asset ? path.list() : std::vector<std::string>())
    list_below(folder, child_of(name, child, '/'), depth + 1, files);
}

/// All of a SavedModel but its variables.
std::vector<std::string> saved_model_files(const Path& folder) {
  std::vector<std::string> files;
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt", "fingerprint.pb",
                           "keras_metadata.pb", "assets", "assets.extra", "debug"})
    list_below(folder, name, 0, files);
  return files;
}

void add_copy(const Path& file, std::string name, WritePlan& plan) {
  plan.files.push_back({std::move(name), Stage::data});
  plan.files.back().segments.add_copy(file.open());
}

/// Whether the checkpoint lacks, or has changed, a tensor that `reader` finds at `path`. What
/// cannot be read is not called stale.
bool is_stale(const FormatReader& reader, const Path& path, const Checkpoint& checkpoint) {
  try {
    Damage damage;
    return !std::ranges::all_of(
        reader.open(Candidate(path), damage).entries, [&](const Entry& variable) {
          const Entry* entry = checkpoint.find(variable.name);
          // A hash table has as many rows as it likes.
          return variable.name == object_graph_name ||
                 (entry != nullptr && entry->tensor.dtype() == variable.tensor.dtype() &&
                  (entry->tensor.shape() == variable.tensor.shape() ||
                   facts_of(*entry).length_is_data));
        });
  } catch (const Error&) {
    return false;
  }
}

void add_meta_graph(const Checkpoint& checkpoint, const TensorFlowExtras* extras, const Path& graph,
                    WritePlan& plan) {
  const std::optional<Path> own = extras != nullptr ? extras->meta_graph : std::nullopt;
  // The graph would look the ids of a repartitioned table up where they no longer are.
  const bool has_moved_ids = std::ranges::any_of(checkpoint.entries(), [](const Entry& entry) {
    return entry.lineage && entry.lineage->has_chosen_order;
  });
  if (own && !has_moved_ids && extras->signature == signature_of(checkpoint.entries()))
    return add_copy(*own, graph.name(), plan);
  const bool is_in_place = own && graph.is_same_as(own->text());
  if (own && !is_in_place)
    plan.notes.push_back(formatted("{} is not copied: its graph no longer fits these tensors",
                                   in_quotes(own->name())));
  // The graph of the checkpoint being replaced goes with it, unless it can restore the new one.
  if (plan.old_files.empty() || !graph.is_file() ||
      (!has_moved_ids && !is_stale(meta_reader(), graph, checkpoint)))
    return;
  plan.old_files.push_back(graph.name());
  plan.notes.push_back(formatted("{} is removed with the old checkpoint, whose graph it was",
                                 in_quotes(graph.text())));
  if (!is_in_place) return;
  plan.concerns.push_back({{"graph",
                            {},
                            formatted("the output replaces the input, whose graph in {} would no "
                                      "longer fit. Write it elsewhere",
                                      in_quotes(graph.name()))},
                           {},
                           "the model's code builds the graph, so the file may be removed"});
}

}  // namespace

bool is_whole_saved_model(const Checkpoint& checkpoint) {
  const auto* extras = extras_of<TensorFlowExtras>(checkpoint);
  return extras != nullptr && extras->saved_model &&
         extras->signature == signature_of(checkpoint.entries());
}

void add_graph_files(const Checkpoint& checkpoint, const Path& prefix, bool whole,
                     WritePlan& plan) {
  const auto* extras = extras_of<TensorFlowExtras>(checkpoint);
  if (whole && extras != nullptr && extras->saved_model) {
    for (const std::string& name : saved_model_files(*extras->saved_model))
      add_copy(extras->saved_model->child(name), name, plan);
    std::ranges::move(saved_model_files(prefix.parent().parent()),
                      std::back_inserter(plan.old_files));
    return;
  }
  add_meta_graph(checkpoint, extras, prefix.plus(meta_suffix), plan);
  if (!is_saved_model_prefix(prefix)) {
    if (extras != nullptr && extras->saved_model) {
      plan.notes.emplace_back(
          is_whole_saved_model(checkpoint)
              ? "only the SavedModel's variables are written. For a whole SavedModel, end the "
                "output with a slash"
              : "the output is a checkpoint and no SavedModel, since saved_model.pb has the old "
                "keys, dtypes and shapes baked in. Restore it into the model's code, and export "
                "that again");
    }
  } else if (is_stale(reader(), prefix, checkpoint)) {
    plan.concerns.push_back({{"graph",
                              {},
                              "this would break the SavedModel there: its saved_model.pb has other "
                              "keys, dtypes or shapes baked in. Write a checkpoint elsewhere, "
                              "restore it into the model's code, and export that again"},
                             {},
                             "you will replace saved_model.pb yourself"});
  }
}

}  // namespace tensorgraft::tensorflow
