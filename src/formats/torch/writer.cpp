#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "formats/model_folder.h"
#include "formats/torch/dcp/optimizer.h"
#include "formats/torch/dcp/values.h"
#include "formats/torch/dtypes.h"
#include "formats/torch/packing.h"
#include "formats/torch/torch.h"

namespace tensorgraft::torch {
namespace {

Pickled pickled(const Checkpoint& checkpoint, const model_folder::FileContext& context) {
  const auto* extras = extras_of<TorchExtras>(checkpoint);
  Builder builder(extras, context.options.weights_only);
  const auto* distributed = extras_of<DistributedExtras>(checkpoint);
  const bool is_nested = distributed != nullptr && !distributed->stored_values.empty();
  ValueReader values;
  const pickle::Value root = is_nested
                                 ? distributed->assemble(checkpoint.entries(), builder, values)
                                 : object_tree_of(checkpoint, builder);

  WritePlan& plan = context.plan;
  plan.carries_extras |= extras != nullptr || is_nested;
  if (extras != nullptr && extras->tree().modules > 0)
    plan.left_out.push_back(extras->module_code());
  if (is_nested) check_renamed_weights(checkpoint, plan.concerns);
  if (extras != nullptr && !extras->tree().other_devices.empty()) {
    plan.notes.push_back(
        formatted("tensors saved on {} are written for the CPU, and so load on any machine",
                  some_of(extras->tree().other_devices)));
  }
  for (std::string& note : builder.notes()) plan.notes.push_back(std::move(note));
  return {pickle::serialize(root), builder.storages()};
}

/// An optimizer that is written as one shows by itself which tensors are its state.
std::string record_for(const Checkpoint& checkpoint, const model_folder::FileContext& context) {
  const auto* extras = extras_of<TorchExtras>(checkpoint);
  const auto* distributed = extras_of<DistributedExtras>(checkpoint);
  const bool has_optimizer = extras != nullptr
                                 ? extras->tree().has_optimizer
                                 : distributed != nullptr && lists_parameters(*distributed);
  if (!has_optimizer) return record_of(context.recorded, context.settings);
  std::vector<Entry> others;
  std::ranges::remove_copy_if(context.recorded, std::back_inserter(others), is_optimizer_state);
  return record_of(others, context.settings);
}

Segments lay_out(const Checkpoint& checkpoint, const model_folder::FileContext& context) {
  Segments out;
  Pickled contents = pickled(checkpoint, context);
  add_archive(out, std::move(contents), record_for(checkpoint, context));
  return out;
}

WritePlan plan_of(const Checkpoint& checkpoint, const Destination& destination,
                  const SaveOptions& options) {
  if (!destination.is_folder && destination.name.ends_with(".safetensors")) {
    throw invalid_argument(
        "torch.load takes any file named *.safetensors for safetensors. Choose another name");
  }
  return model_folder::plan_files(checkpoint, destination, options, model_folder::Container::torch,
                                  lay_out);
}

}  // namespace

FormatWriter writer() {
  return {.name = format_name,
          .extensions = {".pt", ".pth", ".bin"},
          .shared_extensions = {"ckpt", "pkl", "pickle", "tar"},
          .holds = has_dtype,
          .holds_aliases = true,
          .holds_scales = true,
          .destination = model_folder::file_or_folder,
          .plan = plan_of};
}

}  // namespace tensorgraft::torch
