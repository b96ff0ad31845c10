#include "formats/hdf5/keras/ids.h"

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "codec/text_file.h"
#include "formats/hdf5/keras/origins.h"

namespace tensorgraft::hdf5 {
namespace {

/// Tokens that the program gave are in the config, and those that `adapt` found are an asset.
std::vector<std::string> listed_tokens(const Call& lookup, const KerasLayers& layers) {
  std::vector<std::string> tokens;
  const auto layer = layers.find(lookup.path);
  const SourcePtr file =
      layer != layers.end() && layer->second.vocabulary ? layer->second.vocabulary() : nullptr;
  if (file) {
    // Keras writes and reads it as text, so its lines end as the system's do.
    const std::string text = decode_text(file->read_string(0, file->size()));
    for (const std::string_view line : split(text, '\n')) tokens.emplace_back(line);
    return tokens;
  }
  const Json* list = lookup.setting("vocabulary");
  // An array is wrapped, as is a list in some versions.
  if (list != nullptr && list->type() == JsonType::object) list = list->at("config").find("value");
  if (list == nullptr || list->type() != JsonType::array) return {};
  for (const Json& token : list->array()) tokens.push_back(token.scalar_text());
  return tokens;
}

/// The first ids are for the mask and for unknown tokens, whether or not the list has them.
void add_tokens(Axis& axis, const Call& lookup, std::int64_t count, const KerasLayers& layers) {
  const bool is_text = lookup.type == "TextVectorization";
  const Json* mode = lookup.setting("output_mode");
  const Json* mask = lookup.setting("mask_token");
  const Json* unknown = lookup.setting("oov_token");
  const Json* buckets = lookup.setting("num_oov_indices");
  const std::int64_t bucket_count = buckets != nullptr ? buckets->integer() : 1;
  std::vector<std::string> listed = listed_tokens(lookup, layers);
  if (listed.empty() || bucket_count > count) return;

  std::vector<std::string>& keys = axis.keys;
  TokenLookup tokens{};
  auto next = listed.begin();
  const auto add_special = [&](std::string key, const std::string& token) {
    keys.push_back(std::move(key));
    if (next != listed.end() && *next == token) ++next;
  };
  if ((is_text || mask != nullptr) && (mode == nullptr || mode->string() == "int"))
    add_special("(mask)", tokens.mask.emplace(mask != nullptr ? mask->scalar_text() : ""));
  if (bucket_count == 1) tokens.unknown_id = std::ssize(keys);
  for (std::int64_t i = 1; i <= bucket_count; ++i)
    add_special(formatted("(unknown {} of {})", i, bucket_count),
                unknown != nullptr ? unknown->scalar_text() : "[UNK]");
  tokens.first = std::ssize(keys);
  tokens.count = listed.end() - next;
  keys.insert(keys.end(), std::make_move_iterator(next), std::make_move_iterator(listed.end()));
  // A token with a line end in it reads as two, and shifts all that follow.
  const Json* size = lookup.setting("vocabulary_size");
  if (size == nullptr || size->integer() == std::ssize(keys)) axis.lookup = std::move(tokens);
}

}  // namespace

const Call& maker_of_ids(const Call& call) {
  const auto keeps_ids = [](const Call& one) {
    return only_moves_values(one) ||
           (one.inputs.size() == 1 && (one.type == "GetItem" || one.type == "CategoryEncoding"));
  };
  const Call* maker = &call;
  for (int step = 0; keeps_ids(*maker) && step < longest_chain; ++step) maker = maker->inputs[0];
  return *maker;
}

Axis ids_of(const Call& call, std::int64_t count, const KerasLayers& layers) {
  Axis axis{.kind = Axis::Kind::ids, .input = input_name_of(call)};
  const Call* maker = &maker_of_ids(call);
  if (maker->type == "Hashing" || maker->type == "HashedCrossing") {
    axis.kind = Axis::Kind::hashed_ids;
  } else if (maker->type.ends_with("Lookup") || maker->type == "TextVectorization") {
    add_tokens(axis, *maker, count, layers);
  } else if (const Json* list =
                 maker->type == "Discretization" ? maker->setting("bin_boundaries") : nullptr) {
    std::vector<float> boundaries;
    for (const Json& boundary : list->array())
      boundaries.push_back(static_cast<float>(boundary.real()));
    axis.kind = Axis::Kind::intervals;
    axis.keys = intervals_between(boundaries);
  }
  // A table often has some rows to spare.
  constexpr std::int64_t most_spare_rows = 1 << 20;
  if (std::ssize(axis.keys) > count || count - std::ssize(axis.keys) > most_spare_rows) {
    axis.keys.clear();
    axis.lookup.reset();
  }
  for (int i = 1; !axis.keys.empty() && std::ssize(axis.keys) < count; ++i)
    axis.keys.push_back(formatted("(unused {})", i));
  return axis;
}

}  // namespace tensorgraft::hdf5
