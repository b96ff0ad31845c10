#include "formats/hdf5/keras/ids.h"

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "codec/text_file.h"
#include "formats/hdf5/keras/origins.h"

namespace tensorgraft::hdf5 {
namespace {

/// The tokens that `adapt` found, or those that a live layer has.
std::vector<std::string> tokens_in_asset(const Call& lookup, const KerasLayers& layers) {
  const auto layer = layers.find(lookup.path);
  const SourcePtr file =
      layer != layers.end() && layer->second.vocabulary ? layer->second.vocabulary() : nullptr;
  if (!file) return {};
  // Keras writes and reads it as text, so its lines end as the system's do.
  const std::string text = decode_text(file->read_string(0, file->size()));
  const std::vector<std::string_view> lines = split(text, '\n');
  return {lines.begin(), lines.end()};
}

/// The tokens that the program gave.
std::vector<std::string> tokens_in_config(const Call& lookup) {
  std::vector<std::string> tokens;
  const Json* list = lookup.setting("vocabulary");
  // An array is wrapped, as is a list in some versions.
  if (list != nullptr && list->type() == JsonType::object) list = list->at("config").find("value");
  if (list == nullptr || list->type() != JsonType::array) return {};
  for (const Json& token : list->array()) tokens.push_back(token.scalar_text());
  return tokens;
}

/// The first ids are for the mask and for unknown tokens, whether or not the list has them.
void add_tokens(Axis& axis, const Call& lookup, std::int64_t count,
                std::vector<std::string> listed) {
  const bool is_text = lookup.type == "TextVectorization";
  const Json* mode = lookup.setting("output_mode");
  const Json* mask = lookup.setting("mask_token");
  const Json* unknown = lookup.setting("oov_token");
  const Json* buckets = lookup.setting("num_oov_indices");
  const std::int64_t bucket_count = buckets != nullptr ? buckets->integer() : 1;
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
  const Json* stated = lookup.setting("vocabulary_size");
  const std::int64_t size = stated != nullptr ? stated->integer() : std::ssize(keys);
  // `pad_to_max_tokens` makes the size larger. A list that stands in for an unreadable one must
  // fit.
  if (std::ssize(keys) < size && !axis.lookup) return;
  // A token with a line break in it reads as two, and would shift all that follow.
  if (std::ssize(keys) != size) keys.clear();
  axis.lookup = std::move(tokens);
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
    add_tokens(axis, *maker, count, tokens_in_asset(*maker, layers));
    if (axis.keys.empty()) add_tokens(axis, *maker, count, tokens_in_config(*maker));
  } else if (const Json* list =
                 maker->type == "Discretization" ? maker->setting("bin_boundaries") : nullptr) {
    std::vector<float> boundaries;
    for (const Json& boundary : list->array())
      boundaries.push_back(static_cast<float>(boundary.real()));
    axis.kind = Axis::Kind::intervals;
    axis.keys = intervals_between(boundaries);
  }
  if (axis.keys.empty()) return axis;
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
