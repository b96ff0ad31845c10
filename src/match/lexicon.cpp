#include "match/lexicon.h"

#include <algorithm>
#include <unordered_map>

#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::matching {
namespace {

constexpr std::string_view layer_kinds =
    "conv convolution d dense linear lin fc bn gn ln norm normalization batch batchnorm layernorm";

/// Words that follow each other are spelled together here: `in_proj` is `inproj`.
const std::unordered_map<std::string_view, Concepts>& lexicon() {
  static const auto table = [] {
    const std::initializer_list<std::pair<Concepts, std::string_view>> rows{
        {0,
         "model module net network layer layers block blocks resblocks stage stages unit h body "
         "backbone trunk transformer features self proj projection dense linear lin fc conv convs "
         "convolution d to c w weight weights with params base main operations functional "
         "sequential bottleneck multi dot product relu"},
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
        {is::embedding | is::token, "wte shared"},
        {is::token, "token tokens tok word words vocab"},
        {is::embedding | is::position, "wpe"},
        {is::position, "position positions positional pos relative rel"},
        {is::segment, "tokentype segment"},
        {is::stem, "stem patch patches"},
        {is::class_token, "cls clstoken class classtoken"},
        {is::head,
         "head heads classifier logits predictions lm lmhead unembed embedout outputprojection"},
        {is::pooler, "pooler prelogits"},
        {is::norm,
         "norm norms normalization ln bn gn layernorm batchnorm groupnorm rmsnorm rms frozenbn"},
        {is::layer_scale, "ls layerscale lambda"},
        {is::encoder, "encoder enc downblocks inputblocks"},
        {is::decoder, "decoder dec upblocks outputblocks"},
        {is::text, "text txt textual language"},
        {is::vision, "vision visual image img"},
        {is::shortcut, "shortcut downsample skip skipconnection"},
        {is::depthwise, "depthwise dw dwconv"},
        {is::before, "pre before input"},
        {is::after, "post after final last top"},
        {is::after | is::norm, "lnf normf"},
        {is::recurrent, "recurrent hh lstm gru rnn"},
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
bool is_letter(char c) { return is_upper(c) || is_lower(c) || c < 0 || c > '\x7e'; }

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
    if (!word.empty() && !is_version) words.push_back(word == "middle" ? "mid" : std::move(word));
  }
  return words;
}

std::optional<Concepts> look_up(std::string_view word) {
  const auto found = lexicon().find(word);
  return found == lexicon().end() ? std::nullopt : std::optional(found->second);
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
    for (length = std::min(longest_phrase, words.size() - at); length > 0; --length) {
      concepts = look_up(joined(std::span(words).subspan(at, length), ""));
      if (concepts) break;
    }
    if (!concepts) concepts = look_up_compound(words[at]);
    meaning.concepts |= concepts.value_or(0);
    if (!concepts && words[at].size() > 1) meaning.words.push_back(words[at]);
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

/// Its place among the parts of a model, and within that part. Zero is unknown.
std::pair<int, int> phase_of(Concepts concepts) {
  const auto first_of = [&](std::initializer_list<std::pair<Concepts, int>> ranks) {
    const auto found =
        std::ranges::find_if(ranks, [&](const auto& rank) { return any_of(concepts, rank.first); });
    return found == ranks.end() ? 0 : found->second;
  };
  return {first_of({{is::head | is::pooler, 6},
                    {is::embedding | is::stem, 1},
                    {is::cross, 3},
                    {is::attention | is::qkv, 2},
                    {is::feed_forward | is::gate | is::up | is::down | is::depthwise, 4},
                    {is::before, 2},
                    {is::after | is::output, 5}}),
          first_of({{is::before, 1},
                    {is::after, 6},
                    {is::query | is::gate, 2},
                    {is::key | is::up, 3},
                    {is::value | is::depthwise, 4},
                    {is::output | is::down, 5}})};
}

std::size_t first_difference(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

Concepts concepts_of_numbered(std::string_view segment) {
  if (segment == "wi_0") return is::gate;
  return segment == "w12" || segment == "w13" ? is::gate | is::up : 0;
}

Meaning meaning_of(std::string_view path) {
  Meaning meaning;
  for (std::size_t start = 0, end = 0; start < path.size(); start = end + 1) {
    for (end = start; end < path.size() && !is_separator(path[end]);) ++end;
    const std::string_view segment = path.substr(start, end - start);
    if (const Concepts concepts = concepts_of_numbered(segment)) {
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
  const std::string_view leaf = path.substr(leaf_start(path));
  if (any_of(meaning.concepts, is::attention) &&
      (leaf == "proj" || leaf == "projection" || leaf == "dense")) {
    if (!any_of(meaning.concepts, is::qkv)) meaning.concepts |= is::output;
  }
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
  return apart(is::qkv | is::output) || apart(is::gate | is::up) ||
         apart(is::encoder | is::decoder) || apart(is::text | is::vision) ||
         apart(is::token | is::position | is::segment | is::stem | is::class_token) ||
         (!any_of(a & b, is::class_token) && apart(is::embedding | is::head | is::pooler)) ||
         apart(is::norm | is::layer_scale);
}

bool have_own_words(const Meaning& a, const Meaning& b) {
  return !std::ranges::includes(a.words, b.words) && !std::ranges::includes(b.words, a.words);
}

std::optional<int> compare_by_number(std::string_view a, std::string_view b) {
  const std::size_t at = first_difference(a, b);
  const bool after_digit = at > 0 && is_digit(a[at - 1]);
  const auto ends = [](std::string_view path, std::size_t end) {
    return end >= path.size() || !is_letter(path[end]);
  };
  const auto numbered = [&](std::string_view path) {
    return at < path.size() && is_digit(path[at]);
  };
  // Keras: `dense` and then `dense_1`, `block2a` and then `block2b`.
  const auto has_serial = [&](std::string_view path) {
    return at + 1 < path.size() && path[at] == '_' && is_digit(path[at + 1]);
  };
  const auto stops = [&](std::string_view path) { return at == path.size() || path[at] == '/'; };
  const auto lettered = [&](std::string_view path) {
    const bool stands_alone = at == 0 || is_separator(path[at - 1]);
    return !ends(path, at) && ends(path, at + 1) &&
           (after_digit || (stands_alone && path[at] >= 'a' && path[at] <= 'e'));
  };
  if (stops(a) && has_serial(b)) return -1;
  if (stops(b) && has_serial(a)) return 1;
  if ((after_digit ? numbered(a) || numbered(b) : numbered(a) && numbered(b)) ||
      (lettered(a) && lettered(b))) {
    return natural_less(a, b) ? -1 : 1;
  }
  return std::nullopt;
}

std::optional<int> compare_by_meaning(std::string_view a, std::string_view b) {
  if (const std::optional<int> order = compare_by_number(a, b)) return order;
  const std::size_t start = leaf_start(a.substr(0, first_difference(a, b)));
  const Concepts first = meaning_of(a.substr(start)).concepts;
  const Concepts second = meaning_of(b.substr(start)).concepts;
  if (any_of(first | second, is::shortcut | is::text | is::vision)) return std::nullopt;
  if (any_of(first ^ second, is::encoder | is::decoder)) {
    if (!all_of(first ^ second, is::encoder | is::decoder)) return std::nullopt;
    return any_of(first, is::encoder) ? -1 : 1;
  }
  const auto [part_a, step_a] = phase_of(first);
  const auto [part_b, step_b] = phase_of(second);
  // The norm of the layer that widens a block comes before one that names no layer.
  if (first == is::norm && second == (is::norm | is::up)) return 1;
  if (second == is::norm && first == (is::norm | is::up)) return -1;
  if (part_a == 0 || part_b == 0) return std::nullopt;
  if (part_a != part_b) return part_a - part_b;
  if (step_a == step_b) return std::nullopt;
  if (step_a != 0 && step_b != 0) return step_a - step_b;
  if (any_of(first, is::before) || any_of(second, is::after)) return -1;
  if (any_of(first, is::after) || any_of(second, is::before)) return 1;
  return std::nullopt;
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
