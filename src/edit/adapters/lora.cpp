// The edits that merge an adapter from files of its own.

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "edit/adapters/merge.h"
#include "formats/hub_cache.h"
#include "formats/neighbours.h"
#include "tensorgraft/files.h"

namespace tensorgraft::edits {

namespace {

/// A folder that has a whole model beside the adapter would open as that model.
Checkpoint open_adapter(const std::string& given) {
  const Path path = hub_cache::resolved(Path(given));
  if (path.is_remote()) return open(given);
  const Path folder = path.name() == adapter_config_name ? path.parent() : path;
  const std::optional<Path> weights =
      folder.is_directory() ? model_folder::adapter_in(folder) : std::nullopt;
  const Checkpoint whole = open(folder.text());
  return weights && !is_adapter_alone(whole) ? open(weights->text()) : whole;
}

}  // namespace

void lora(const EditCall& call) {
  const Checkpoint file = open_adapter(call.arguments[0]);
  if (const std::optional<Subfolder> cached = hub_cache::find(Path(call.arguments[0])))
    call.editor.note(cached->note());
  const auto is_kohya = [](const Entry& entry) { return contains(entry.name, ".lora_down."); };
  // A kohya file has no config, and one beside it is another adapter's.
  const bool has_config = std::ranges::none_of(file.entries(), is_kohya);
  const AdapterConfig config = has_config ? AdapterConfig(file.traits(), "") : AdapterConfig();
  const Adapter adapter(file.all_entries());
  if (adapter.updates.empty()) {
    throw invalid_argument(
        "it is no LoRA adapter: no tensor is named like lora_A or lora_down. To add another "
        "model's tensors, use --with");
  }
  merge_adapter(call, adapter.updates, adapter.weights, config);
  Traits& traits = call.editor.traits();
  take_tokenizer(file.traits(), traits);
  const std::optional<Path> folder = folder_of(file.traits());
  if (folder && traits.folder && folder->is_same_as(traits.folder->text()))
    leave_out_adapter_config(traits);
}

void lora_alpha(const EditCall& call) {
  const std::optional<double> alpha = parse_real(trimmed(call.arguments[0]));
  if (!alpha || !std::isfinite(*alpha)) throw invalid_argument("give a number, such as 16");
  call.editor.lora_alpha() = alpha;
}

}  // namespace tensorgraft::edits
