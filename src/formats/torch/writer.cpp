#include "base/errors.h"
#include "base/text.h"
#include "codec/zip.h"
#include "formats/model_folder.h"
#include "formats/torch/assembly.h"
#include "formats/torch/dtypes.h"
#include "formats/torch/torch.h"
#include "formats/torch/training.h"

namespace tensorgraft::torch {
namespace {

/// What torch gives its own records, so that mmap=True finds the data aligned.
constexpr std::uint64_t alignment = 64;

struct Contents {
  std::string pickle;
  std::vector<Builder::NewStorage> storages;
};

Contents contents_of(const Checkpoint& checkpoint, const model_folder::FileContext& context) {
  const auto* extras = extras_of<TorchExtras>(checkpoint);
  Builder builder(extras, context.options.weights_only);
  // Under --root, only the part below it is written.
  const bool has_progress =
      extras != nullptr && extras->progress() != nullptr && extras->root().empty();
  const pickle::Value root = has_progress
                                 ? assemble_with_progress(checkpoint.entries(), *extras, builder)
                                 : assemble(checkpoint.entries(), extras, builder);

  WritePlan& plan = context.plan;
  plan.carries_extras |= extras != nullptr;
  if (extras != nullptr && extras->tree().modules > 0) {
    plan.notes.emplace_back(
        extras->tree().archive.is_torchscript
            ? "the TorchScript module is written as a state dict, without its code"
            : "whole pickled modules are written as state dicts, for load_state_dict");
  }
  if (extras != nullptr && !extras->tree().other_devices.empty()) {
    plan.notes.push_back(
        formatted("tensors saved on {} are written for the CPU, and so load on any machine",
                  some_of(extras->tree().other_devices)));
  }
  for (std::string& note : builder.notes()) plan.notes.push_back(std::move(note));
  return {pickle::serialize(root), builder.storages()};
}

Segments lay_out(const Checkpoint& checkpoint, const model_folder::FileContext& context) {
  Contents contents = contents_of(checkpoint, context);
  // There is no .format_version: with it, torch may assume its own layout rather than read ours.
  Segments out;
  zip::Writer archive(out, alignment);
  archive.reserve(contents.storages.size() + 3);
  archive.add("archive/data.pkl", std::move(contents.pickle));
  archive.add("archive/byteorder", "little");
  std::size_t key = 0;
  for (const Builder::NewStorage& storage : contents.storages) {
    archive.add(formatted("archive/data/{}", key++), storage.tensor.bytes(),
                [&]() -> zip::Writer::CrcOf {
                  return [crc = out.add_tensor(storage.tensor, storage.name, CrcKind::crc32)] {
                    return crc->value.load();
                  };
                });
  }
  archive.add("archive/version", "3\n");
  archive.finish();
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
          .holds = has_dtype,
          .holds_aliases = true,
          .holds_scales = true,
          .destination = model_folder::file_or_folder,
          .plan = plan_of};
}

}  // namespace tensorgraft::torch
