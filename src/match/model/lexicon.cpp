#include "match/model/lexicon.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/names.h"
#include "base/text.h"
#include "edit/wrappers.h"

namespace tensorgraft::matching {
namespace {

constexpr std::string_view layer_kinds =
    "conv convolution d dense linear lin fc bn gn ln norm normalization batch batchnorm layernorm";

/// The segments that PEFT puts around a module.
constexpr auto adapter_wrappers = std::to_array<std::string_view>(
    {"base_layer", "original_module", "modules_to_save", "default"});

/// The words of a row mean what its first does.
constexpr auto synonyms = std::to_array<std::string_view>(
    {"mid middle", "context add added", "time timestep t", "se squeeze excite excitation",
     "ssm mamba mixer", "resnet resnets res resblock", "upsample upsamplers upsampler"});

/// Words that follow each other are spelled together here: `in_proj` is `inproj`.
const std::unordered_map<std::string_view, Concepts>& lexicon() {
  static const auto table = [] {
    const std::initializer_list<std::pair<Concepts, std::string_view>> rows{
        {0,
         "model module net network layer layers block blocks resblocks stage stages unit h body "
         "backbone trunk transformer features self proj projection dense linear lin fc conv convs "
         "convolution d to c w weight weights with params base main operations functional "
         "sequential bottleneck multi dot product relu blk cell einsum stream onnx matmul "
         "default baselayer"},
        {is::attention, "attention attn att atten mha sa msa multihead selfattention"},
        {is::attention | is::cross,
         "cross xattn encoderattn encdecattention encoderdecoderattention srcattn multiheadattn"},
        {is::query, "q query queries wq"},
        {is::key, "k key keys wk"},
        {is::value, "v value values wv"},
        {is::qkv, "qkv wqkv cattn wpack"},
        {is::key | is::value, "kv wkv"},
        {is::query | is::key, "qk"},
        {is::output, "o out output outputs wo cproj"},
        {is::feed_forward, "mlp ffn ff ffw feedforward moe cfc"},
        {is::gate, "gate gating router"},
        {is::up, "up wi expand expansion"},
        {is::feed_forward | is::up, "intermediate fcin"},
        {is::down, "down reduce project pwl"},
        {0, "pw pointwise"},
        {is::embedding, "embedding embeddings embed embeds emb embd embedder"},
        {is::embedding | is::token, "wte"},
        {is::token, "token tokens tok word words vocab"},
        {is::embedding | is::position, "wpe"},
        {is::position, "position positions positional pos relative rel"},
        {is::segment, "tokentype tokentypes segment"},
        {is::stem, "stem patch patches"},
        {is::class_token, "cls clstoken class classtoken"},
        {is::head,
         "head heads classifier logits predictions lm lmhead unembed embedout outputprojection"},
        {is::pooler, "pooler pooled prelogits"},
        {is::norm,
         "norm norms normalization ln bn gn layernorm batchnorm groupnorm rmsnorm rms frozenbn"},
        {is::layer_scale, "ls layerscale lambda gamma"},
        {is::encoder, "encoder enc downblocks inputblocks"},
        {is::decoder, "decoder dec upblocks outputblocks"},
        {is::text, "text txt textual language"},
        {is::vision, "vision visual image img"},
        {is::shortcut, "shortcut downsample skip skipconnection"},
        {is::depthwise, "depthwise dw dwconv"},
        {is::before, "pre before input in"},
        {is::after, "post after final last top"},
        {is::after | is::norm, "lnf normf"},
        {is::recurrent, "lstm gru rnn"},
        {is::recurrent | is::state, "recurrent hh"},
        {is::expert, "expert experts exps"},
        {is::backward, "backward reverse"},
        {is::modulation, "modulation mod adaln"},
        {is::average, "ema swa shadow exponentialmovingaverage"},
        {is::adapter, "lora adapter adapters"},
        {is::buffer, "invfreq freqs rope rotary positionids positionindex attnmask maskedbias"},
    };
    std::unordered_map<std::string_view, Concepts> words;
    for (const auto& [concepts, row] : rows) {
      for (const std::string_view word : split(row, ' ')) words.emplace(word, concepts);
    }
    return words;
  }();
  return table;
}

bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }

/// In lower case, cut at whatever is no letter and at the humps of camel case.
std::vector<std::string> words_in(std::string_view text) {
  std::vector<std::string> words;
  for (std::size_t start = 0, end = 0; start < text.size(); start = std::max(end, start + 1)) {
    for (end = start; end < text.size() && is_letter(text[end]); ++end) {
      const bool starts_word = end + 1 < text.size() && is_lower(text[end + 1]);
      if (end > start && is_upper(text[end]) && (is_lower(text[end - 1]) || starts_word)) break;
    }
    std::string word = lowercase(text.substr(start, end - start));
    const bool is_version = word == "v" && end < text.size() && is_digit(text[end]);
    if (!word.empty() && !is_version) words.push_back(std::move(word));
  }
  return words;
}

std::optional<Concepts> look_up(std::string_view word) {
  const auto found = lexicon().find(word);
  return found == lexicon().end() ? std::nullopt : std::optional(found->second);
}

std::string_view usual_word_for(std::string_view word) {
  static const auto usual = [] {
    std::unordered_map<std::string_view, std::string_view> words;
    for (const std::string_view row : synonyms) {
      for (const std::string_view one : split(row, ' ')) words.emplace(one, split(row, ' ')[0]);
    }
    return words;
  }();
  const auto found = usual.find(word);
  return found == usual.end() ? word : found->second;
}

/// `posembed`, `encoderblock`
std::optional<Concepts> look_up_compound(std::string_view word) {
  constexpr std::size_t shortest_half = 3;
  constexpr std::size_t longest = 32;
  for (std::size_t cut = shortest_half; cut + shortest_half <= std::min(word.size(), longest);
       ++cut) {
    const std::optional<Concepts> first = look_up(word.substr(0, cut));
    const std::optional<Concepts> second = first ? look_up(word.substr(cut)) : std::nullopt;
    if (first && second) return *first | *second;
  }
  return std::nullopt;
}

void add_words(std::string_view segment, Meaning& meaning) {
  constexpr std::size_t longest_phrase = 3;
  const std::vector<std::string> words = words_in(segment);
  for (std::size_t at = 0, length = 0; at < words.size(); at += std::max<std::size_t>(length, 1)) {
    std::optional<Concepts> concepts;
    // `to_k` is no token.
    for (length = words[at] == "to" ? 1 : std::min(longest_phrase, words.size() - at); length > 0;
         --length) {
      concepts = look_up(joined(std::span(words).subspan(at, length), ""));
      if (concepts) break;
    }
    if (!concepts) concepts = look_up_compound(words[at]);
    meaning.concepts |= concepts.value_or(0);
    if (concepts) continue;
    const std::string_view word = usual_word_for(words[at]);
    if (word.size() > 1) meaning.words.emplace_back(word);
  }
}

/// `down2` and `up.3.conv`, unlike the `up` and `down` of a feed-forward.
Concepts half_of_u_net(std::string_view segment, bool is_last) {
  auto [word, number] = split_trailing_number(segment);
  if (is_last && number.empty()) return 0;
  if (word.ends_with('_') || word.ends_with('s')) word.remove_suffix(1);
  if (word == "down") return is::encoder;
  return word == "up" ? is::decoder : 0;
}

/// The letters of a hash spell nothing.
bool looks_like_hash(std::string_view segment) {
  constexpr std::size_t shortest = 8;
  return segment.size() >= shortest && std::ranges::any_of(segment, is_digit) &&
         std::ranges::all_of(segment, [](char c) { return is_digit(c) || (c >= 'a' && c <= 'f'); });
}

}  // namespace

Concepts concepts_of_segment(std::string_view segment) {
  if (segment == "wi_0" || segment == "fc1_g") return is::gate;
  if (segment == "shared") return is::embedding | is::token;
  if (segment == "attn2") return is::attention | is::cross;
  if (segment == "fc1_x") return is::up;
  return segment == "w12" || segment == "w13" ? is::gate | is::up : 0;
}

Meaning meaning_of(std::string_view path) {
  Meaning meaning;
  for (std::size_t start = 0, end = 0; start < path.size(); start = end + 1) {
    for (end = start; end < path.size() && !is_separator(path[end]);) ++end;
    const std::string_view segment = path.substr(start, end - start);
    if (const Concepts concepts = concepts_of_segment(segment)) {
      meaning.concepts |= concepts;
    } else if (const Concepts half = half_of_u_net(segment, end == path.size())) {
      meaning.concepts |= half;
    } else if (segment == "in_proj" && any_of(meaning.concepts, is::attention)) {
      meaning.concepts |= is::qkv;
    } else if (!looks_like_hash(segment)) {
      add_words(segment, meaning);
    }
  }
  // Within attention, the one projection that has no role in its name is the last.
  const std::string_view leaf = leaf_of(path);
  if (any_of(meaning.concepts, is::attention) &&
      (leaf == "proj" || leaf == "projection" || leaf == "dense")) {
    if (!any_of(meaning.concepts, is::qkv)) meaning.concepts |= is::output;
  }
  if (all_of(meaning.concepts, is::feed_forward | is::before) &&
      !any_of(meaning.concepts, is::norm))
    meaning.concepts = (meaning.concepts & ~is::before) | is::up;
  // A head may lie below the table that it reverses.
  if (leaf.starts_with("reverse_embed")) meaning.concepts = is::head;
  std::ranges::sort(meaning.words);
  meaning.words.erase(std::ranges::unique(meaning.words).begin(), meaning.words.end());
  return meaning;
}

bool contradict(Concepts a, Concepts b) {
  const auto apart = [&](Concepts choices) {
    return any_of(a, choices) && any_of(b, choices) && !any_of(a & b, choices);
  };
  if (any_of(a, is::qkv) && any_of(b, is::qkv) && any_of(a ^ b, is::qkv)) return true;
  if (any_of(a ^ b, is::adapter)) return true;
  // A norm may be named for the part before it or for the part after.
  if (!any_of(a | b, is::norm) && apart(is::attention | is::feed_forward)) return true;
  return apart(is::qkv | is::output) || apart(is::gate | is::up | is::down) ||
         apart(is::encoder | is::decoder) || apart(is::text | is::vision) ||
         apart(is::token | is::position | is::segment | is::stem | is::class_token) ||
         (!any_of(a & b, is::class_token) && apart(is::embedding | is::head | is::pooler)) ||
         (any_of(a & b, is::norm) && apart(is::embedding | is::after)) ||
         apart(is::norm | is::layer_scale);
}

bool have_own_words(const Meaning& a, const Meaning& b) {
  return !std::ranges::includes(a.words, b.words) && !std::ranges::includes(b.words, a.words);
}

std::string key_of(std::string_view path) {
  std::string key;
  key.reserve(path.size() + 2);
  for (std::size_t start = 0, end = 0; start < path.size(); start = end + 1) {
    for (end = start; end < path.size() && !is_separator(path[end]);) ++end;
    const std::string_view segment = path.substr(start, end - start);
    if (segment.empty() || is_wrapper(segment) || is_among(segment, adapter_wrappers)) continue;
    for (std::size_t at = 0; at < segment.size(); ++at) {
      const char c = segment[at];
      if (c == '_' || c == '-') continue;
      if (is_digit(c) && at > 0 && !key.ends_with('.') && !is_digit(segment[at - 1])) key += '.';
      key += is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
    }
    key += '.';
  }
  constexpr std::string_view length = "parametrizations.weight.original.0.";
  if (key.ends_with(length)) key.replace(key.size() - length.size(), length.size(), "weightg.");
  return key;
}

std::string place_of(std::string_view path) {
  static const std::vector<std::string_view> kinds = split(layer_kinds, ' ');
  std::string place;
  for (std::size_t start = 0, end = 0; start < path.size(); start = std::max(end, start + 1)) {
    for (end = start; end < path.size() && is_digit(path[end]);) ++end;
    if (end > start) {
      const bool counts_axes = end < path.size() && (path[end] == 'd' || path[end] == 'D');
      if (!counts_axes) place.append(path.substr(start, end - start)) += ' ';
      continue;
    }
    while (end < path.size() && is_letter(path[end])) ++end;
    for (const std::string& word : words_in(path.substr(start, end - start))) {
      if (std::ranges::count(kinds, word) == 0) place.append(word) += ' ';
    }
  }
  return place;
}

}  // namespace tensorgraft::matching
