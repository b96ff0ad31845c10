#include "formats/folder_files.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "codec/json.h"
#include "formats/folder_weights.h"

namespace tensorgraft::model_folder {
namespace {

/// `globs` are separated by spaces.
bool matches_any(std::string_view globs, std::string_view name) {
  return !name.starts_with('.') &&
         std::ranges::any_of(split(globs, ' '),
                             [&](std::string_view glob) { return glob_matches(glob, name); });
}

}  // namespace

bool holds_tokens(std::string_view name) {
  return matches_any(
      "tokenizer.json vocab.json vocab.txt tekken.json tokenizer.model* *tokenizer*.model "
      "spiece.model sentencepiece*.model spm*.model *bpe.model *.spm *.tiktoken "
      "prophetnet.tokenizer",
      name);
}

bool is_tokenizer_file(std::string_view name) {
  return holds_tokens(name) ||
         matches_any(
             "tokenizer_config.json tokenizer.*.json special_tokens_map.json added_tokens.json "
             "merges.txt bpe.codes normalizer.json chat_template.jinja chat_template.json "
             "vocab-src.json vocab-tgt.json entity_vocab.json target_vocab.json tokenizer.vocab "
             "spiece.vocab vocab.bpe dict.txt emoji.json byte_maps.json word_shape.json "
             "word_pronunciation.json",
             name);
}

bool is_quantizer_file(std::string_view name) {
  return std::ranges::count(quantizer_files, name, &QuantizerFile::name) > 0;
}

bool is_config_file(std::string_view name) {
  return is_quantizer_file(name) ||
         matches_any(
             "config.json generation_config.json adapter_config.json params.json "
             "preprocessor_config.json processor_config.json video_preprocessor_config.json "
             "audio_tokenizer_config.json modules.json config_sentence_transformers.json "
             "sentence_*_config.json router_config.json open_clip_config.json model_index.json "
             "scheduler_config.json",
             name);
}

bool is_own_file(std::string_view name) {
  return is_tokenizer_file(name) || is_config_file(name) ||
         matches_any("README.md LICENSE* LICENCE* NOTICE* Notice* USE_POLICY.md MODEL_LICENSE*",
                     name);
}

void add_side_files(const Path& folder, Traits& traits) {
  traits.folder = std::make_shared<const Path>(folder.absolute());
  for (const std::string& name : folder.list()) {
    if (is_own_file(name) && folder.child(name).is_file())
      traits.side_files.push_back(folder.child(name).absolute().text());
  }
}

std::vector<std::string> components_of(const Path& folder) {
  const Path index = folder.child(pipeline_index_name);
  if (!index.is_file()) return {};
  const Json root = within_file(index.text(), [&] { return Json::read_file(*index.open()); });
  std::vector<std::string> names;
  for (const Json& item : root.object()) {
    const bool is_component = item.type() == Json::Type::array && item.array().size() == 2 &&
                              item.array()[1].type() == Json::Type::string;
    if (is_component && is_plain_file_name(item.key()) && !contains(item.key(), "."))
      names.push_back(item.key());
  }
  return names;
}

}  // namespace tensorgraft::model_folder
