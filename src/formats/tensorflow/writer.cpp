// Plans a TensorFlow output: the bundle, and the graphs and state file around it.

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "formats/tensorflow/bundle_writer.h"
#include "formats/tensorflow/graph_files.h"
#include "formats/tensorflow/object_key.h"
#include "formats/tensorflow/paths.h"
#include "formats/tensorflow/protos.h"
#include "formats/tensorflow/side_tables.h"
#include "formats/tensorflow/state_file.h"
#include "formats/tensorflow/state_update.h"
#include "formats/tensorflow/tensorflow.h"

namespace tensorgraft::tensorflow {
namespace {

/// For a SavedModel, a new name is meant as its folder unless it looks like a prefix.
bool means_folder(const Path& path) {
  const std::string name = path.name();
  return path.means_directory() ||
         (!path.exists() && !contains(name, ".") && !contains(name, "ckpt") &&
          !contains(name, "checkpoint") && name != "variables");
}

Destination destination_of(const Path& path, const Checkpoint& checkpoint,
                           const SaveOptions& /*options*/) {
  const auto* extras = extras_of<TensorFlowExtras>(checkpoint);
  // In place, only the variables change.
  if (extras != nullptr && extras->saved_model && means_folder(path) && !is_bundle(path) &&
      is_whole_saved_model(checkpoint) && !path.is_same_as(extras->saved_model->text()))
    return {path, "variables", true};
  const bool keeps_name = extras != nullptr && extras->base_name != "variables";
  const Path prefix = output_prefix(path, keeps_name ? extras->base_name : "model.ckpt");
  return {prefix.parent(), prefix.name(), false, path.means_directory() && !is_bundle(path)};
}

/// Object-based names from another format, or from a spec, get a graph made for them: without one,
/// tf.train.Checkpoint would silently restore nothing.
Checkpoint with_current_object_graph(const Checkpoint& checkpoint, const TensorFlowExtras* extras,
                                     WritePlan& plan) {
  std::vector<std::string>& notes = plan.notes;
  const bool had_graph = extras != nullptr && extras->object_graph;
  const auto is_object_key = [](const Entry& entry) {
    return contains(entry.name, attribute_mark);
  };
  const bool needs_graph = std::ranges::any_of(checkpoint.entries(), is_object_key);
  if (extras != nullptr ? !had_graph || extras->signature == signature_of(checkpoint.entries())
                        : !needs_graph || checkpoint.find(object_graph_name) != nullptr) {
    return checkpoint;
  }

  std::vector<Entry> entries(checkpoint.entries().begin(), checkpoint.entries().end());
  std::erase_if(entries, is_bookkeeping);
  ObjectGraph graph = had_graph ? *extras->object_graph : ObjectGraph();
  const GraphUpdate update = update_object_graph(graph, entries);
  if (!update.changed) return checkpoint;
  if (!needs_graph) {
    notes.emplace_back(
        "no name holds /.ATTRIBUTES/ any more, so the object graph is left out and "
        "TensorFlow restores by variable name");
    return Checkpoint(std::move(entries));
  }
  if (!had_graph)
    notes.emplace_back("made an object graph from the names, for tf.train.Checkpoint");
  if (!update.unreachable.empty()) {
    plan.concerns.push_back(
        {{"graph", update.unreachable,
          "tf.train.Checkpoint would not restore these, as their names have lost the ending that "
          "it gave them. --move renames an object with all its tensors"},
         {},
         "you will read them by name"});
  }
  entries.push_back({.name = std::string(object_graph_name),
                     .tensor = Tensor::from_strings({}, {graph.serialize()}),
                     .role = Role::bookkeeping});
  return Checkpoint(std::move(entries));
}

/// TensorFlow can neither merge nor cut these dtypes when it restores.
void note_rigid_partitions(const Checkpoint& checkpoint, std::vector<std::string>& notes) {
  std::vector<std::string> names;
  for (const Entry& entry : checkpoint.entries()) {
    const DType dtype = entry.tensor.dtype();
    const bool rigid =
        dtype == DType::float16 || (is_floating(dtype) && info(dtype).cell_bytes == 1);
    if (rigid && entry.partitions.size() > 1) names.push_back(entry.name);
  }
  if (names.empty()) return;
  notes.push_back(
      "TensorFlow restores partitioned float16 and float8 only into a graph with the "
      "very same partitions: " +
      some_of(names));
}

WritePlan plan_of(const Checkpoint& checkpoint, const Destination& destination,
                  const SaveOptions& options) {
  const std::string name =
      destination.is_folder ? std::string(saved_model_variables) : destination.name;
  const Path prefix = destination.directory.child(name);
  const auto* extras = extras_of<TensorFlowExtras>(checkpoint);
  WritePlan plan;
  plan.carries_extras = extras != nullptr;
  plan.parts = {with_current_object_graph(checkpoint, extras, plan)};
  lay_out_bundle(plan.parts[0].entries(), name, options, plan);
  plan.old_files = own_files_of(prefix);
  // Some other file of that name would be hidden by the new prefix.
  if (plan.old_files.empty() && prefix.is_file() && prefix.name() != state_file_name) {
    plan.old_files.push_back(prefix.name());
  }
  WritePlan beside;
  add_side_tables(checkpoint, prefix, beside);
  const std::string folder = destination.is_folder ? "variables/" : "";
  for (OutputFile& file : beside.files)
    plan.files.emplace_back(std::move(file)).name.insert(0, folder);
  std::ranges::move(beside.old_files, std::back_inserter(plan.old_files));
  for (std::string& file : plan.old_files) file.insert(0, folder);
  plan.carries_rows = beside.carries_rows;
  add_graph_files(checkpoint, prefix, destination.is_folder, plan);
  if (checkpoint.traits().partial) {
    plan.notes.emplace_back(
        "the output lacks some of the model's tensors, so it gets no "
        "`checkpoint` state file. Load it with a partial restore");
  } else if (!destination.is_folder && !is_saved_model_prefix(prefix)) {
    add_state_file(prefix, options.latest,
                   checkpoint.traits().is_warm_start || destination.stands_for_directory, plan);
  }
  note_rigid_partitions(checkpoint, plan.notes);
  return plan;
}

std::vector<std::string> bundle_files_of(const Path& prefix) {
  return is_bundle(prefix) ? own_files_of(prefix) : std::vector<std::string>();
}

}  // namespace

FormatWriter writer() {
  return {.name = format_name,
          .extensions = {},
          .shared_extensions = {"ckpt"},
          .holds = [](DType dtype) { return number_of(dtype).has_value(); },
          .holds_partitions = true,
          .can_link = true,
          .destination = destination_of,
          .plan = plan_of,
          .files_hiding = bundle_files_of};
}

}  // namespace tensorgraft::tensorflow
