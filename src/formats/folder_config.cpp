#include "formats/folder_config.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/errors.h"
#include "checkpoint/facts.h"
#include "checkpoint/naming.h"
#include "checkpoint/settings.h"
#include "formats/config_update.h"
#include "io/damage.h"
#include "tensor/impl.h"

namespace tensorgraft::model_folder {
namespace {

bool is_dequantized(const ConfigUpdate& update) {
  const SettingsPtr& settings = update.checkpoint.traits().settings;
  return settings && !settings->quantization_config &&
         quantization_config_in(update.config) != nullptr;
}

/// With a quantization_config left in, a loader would read plain weights as quantized ones.
void update_quantization(ConfigUpdate& update) {
  if (!is_dequantized(update)) return;
  const SettingsPtr& settings = update.checkpoint.traits().settings;
  for (const ConfigMember& member : update.members) {
    if (member.is("quantization_config compression_config")) update.removed.insert(member.value);
  }
  // Tables that were never quantized may have more elements than the layers that were.
  const bool is_in_use = std::ranges::any_of(update.checkpoint.entries(), [&](const Entry& entry) {
    return entry.lineage && name_of(entry.tensor.dtype()) == settings->dtype;
  });
  if (is_in_use) update.after.dtype = parse_dtype(settings->dtype);
}

/// transformers casts the weights to the config's dtype as it loads them.
void update_dtype(ConfigUpdate& update) {
  if (!update.after.dtype || info(*update.after.dtype).cell_bytes < 2) return;
  const std::string dtype = formatted("\"{}\"", name_of(*update.after.dtype));
  if (is_dequantized(update)) return update.set("dtype torch_dtype", dtype);
  if (update.after.dtype == update.before.dtype) return;
  for (const ConfigMember& member : update.members) {
    if (member.is("dtype torch_dtype") && member.value->type() == Json::Type::string)
      update.values[member.value] = dtype;
  }
}

void update_vocabulary(ConfigUpdate& update) {
  const SettingsPtr& settings = update.checkpoint.traits().settings;
  if (!settings || !settings->vocabulary) return;
  if (update.before.has_token_table && !update.after.has_token_table) {
    update.doubt({},
                 "the table of tokens is gone, but the config's model has one, which a loader "
                 "fills at random");
  }
  std::map<std::int64_t, std::vector<std::string>> by_size;
  for (const Entry& entry : update.checkpoint.entries()) {
    for (std::size_t axis = 0; axis < facts_of(entry).axes.size(); ++axis) {
      if (axis_of(entry, axis).kind == Axis::Kind::tokens)
        by_size[entry.tensor.shape()[axis]].push_back(entry.name);
    }
  }
  if (by_size.size() > 1) {
    const auto unchanged = by_size.find(*settings->vocabulary);
    return update.doubt((unchanged != by_size.end() ? unchanged : by_size.begin())->second,
                        "other tensors now have another number of tokens than these, so no "
                        "vocab_size fits them all. Give these the same edit");
  }
  if (by_size.empty() || by_size.contains(*settings->vocabulary)) return;
  for (const ConfigMember& member : update.members) {
    if (member.is("vocab_size decoder_vocab_size") && member.equals(*settings->vocabulary))
      update.values[member.value] = std::to_string(by_size.begin()->first);
  }
}

/// A head that an edit has brought or resized may have another number of classes. Their names are
/// then not known.
void update_classes(ConfigUpdate& update) {
  const SettingsPtr& settings = update.checkpoint.traits().settings;
  const auto is_edited_head = [](const Entry& entry) {
    constexpr auto heads = std::to_array<std::string_view>(
        {"classifier.weight", "classifier.out_proj.weight", "score.weight"});
    return entry.lineage && is_among(entry.name, heads) && entry.tensor.shape().size() == 2;
  };
  const auto head = std::ranges::find_if(update.checkpoint.entries(), is_edited_head);
  if (!settings || settings->library != "transformers" || head == update.checkpoint.entries().end())
    return;
  constexpr std::int64_t default_classes = 2;
  const std::int64_t classes = head->tensor.shape()[0];
  if (classes == settings->classes.value_or(default_classes)) return;
  for (const ConfigMember& member : update.members) {
    if (member.parent == &update.config && member.is("id2label label2id num_labels _num_labels"))
      update.removed.insert(member.value);
  }
  update.added["num_labels"] = std::to_string(classes);
}

void update_ties(ConfigUpdate& update) {
  const SettingsPtr& settings = update.checkpoint.traits().settings;
  const auto was_head = [](const Entry& entry) { return names_output_layer(entry.origin.view()); };
  if (update.before.has_own_head && settings && settings->tied_embeddings != true &&
      std::ranges::none_of(update.checkpoint.all_entries(), was_head) &&
      !update.after.has_own_head && !update.after.ties_tokens) {
    update.doubt(
        {},
        "the output layer is gone, but the config's model has one, which a loader fills at random");
  }
  if (!update.before.ties_tokens || !update.after.has_own_head) return;
  constexpr auto scaling_types =
      std::to_array<std::string_view>({"t5", "umt5", "longt5", "switch_transformers", "pop2piano"});
  // Newer configs say that apart from the tie.
  if (settings && is_among(settings->model_type, scaling_types) &&
      update.config.find("scale_decoder_outputs") == nullptr) {
    update.concerns.push_back(
        {{"config",
          {},
          "the output layer is no longer tied, and this kind of model then stops dividing its "
          "scores by the root of its width"},
         {{{"--compute lm_head.weight '[lm_head.weight] / sqrt(size([lm_head.weight], 1))'",
            "--accept config"},
           "the layer was trained in the tied model"}},
         "the layer has been divided already"});
  }
  update.set("tie_word_embeddings", "false");
}

}  // namespace

bool unties_output_layer(const Checkpoint& checkpoint) {
  const std::shared_ptr<const Outline>& before = checkpoint.traits().outline;
  return before && before->ties_tokens && Outline(checkpoint.all_entries()).has_own_head;
}

std::optional<std::string> updated_config(const Path& file, const Checkpoint& checkpoint,
                                          std::vector<Concern>& concerns) {
  try {
    if (!checkpoint.traits().outline) return std::nullopt;
    const Json config = Json::read_file(*file.open());
    ConfigUpdate update(config, checkpoint, concerns);
    update_quantization(update);
    update_dtype(update);
    update_vocabulary(update);
    update_classes(update);
    update_layers(update);
    update_ties(update);
    update_positions(update);
    check_rotary_layout(update);
    // The weights are written under the usual name.
    if (const Json* name = config.find("transformers_weights")) update.values[name] = "null";
    return update.text();
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
    return std::nullopt;
  }
}

}  // namespace tensorgraft::model_folder
