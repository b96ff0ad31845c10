#include "embeddings/find/vocabulary.h"

#include <algorithm>
#include <ranges>

#include "base/errors.h"
#include "base/hash_index.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/token_rows.h"
#include "formats/hub_cache.h"

namespace tensorgraft::embeddings {
namespace {

std::optional<std::string_view> repeated_token(const Tokens& tokens) {
  const StringList& texts = tokens.texts();
  HashIndex index(texts.size());
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const auto is_same = [&](std::size_t other) { return texts[other] == texts[i]; };
    if (index.add(hash_of(texts[i]), i, is_same) != i) return texts[i];
  }
  return std::nullopt;
}

Vocabulary as_vocabulary(const Tokens& tokens, std::int64_t offset) {
  const auto ids = std::make_shared<std::vector<std::int64_t>>();
  std::vector<std::string> texts;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    ids->push_back(tokens[i].id + offset);
    texts.emplace_back(tokens[i].text);
  }
  const Shape shape{std::ssize(tokens)};
  return {Tensor::from_strings(shape, std::move(texts)),
          Tensor::from_memory(DType::int64, shape, ids->data(), ids)};
}

Concern unreadable_tokens_concern(const Table& table) {
  return {
      {"vocabulary",
       {table.name},
       "the export would lack the vocabulary of this table. Keras lists one token on each line, "
       "and some token has a line break in it, so the list does not show which row is whose"},
      {{{formatted("--vocab {} FILE", shell_word(escape_glob(table.name)))},
        "FILE is a JSON list of what get_vocabulary() gave before the model was saved"}},
      "the readers ask by id, and not by token"};
}

std::optional<Vocabulary> vocabulary_in_model(const Table& table, const Variable& variable,
                                              std::vector<Concern>& concerns) {
  const Axis& axis = axis_of(*variable.first_values(), 0);
  if (!axis.lookup || table.ids) return std::nullopt;
  if (axis.keys.empty()) {
    concerns.push_back(unreadable_tokens_concern(table));
    return std::nullopt;
  }
  if (std::ssize(axis.keys) + axis.unknown_buckets != table.rows.shape()[0]) return std::nullopt;
  const TokenLookup& lookup = *axis.lookup;
  Tokens tokens;
  if (lookup.mask) tokens.add({0, *lookup.mask});
  for (std::int64_t id = lookup.first; id < lookup.first + lookup.count; ++id)
    tokens.add({id, axis.keys[id]});
  if (tokens.empty() || repeated_token(tokens)) return std::nullopt;
  Vocabulary vocabulary = as_vocabulary(tokens, 0);
  vocabulary.unknown_id = lookup.unknown_id;
  return vocabulary;
}

std::vector<VocabularyReading> readings_of(const VocabularySource& source, TokenIds kind) {
  if (!source.path.empty()) return read_vocabulary(hub_cache::resolved(Path(source.path)), kind);
  std::vector<VocabularyReading> readings{{{}, !source.ids.empty()}};
  VocabularyReading& reading = readings[0];
  if (reading.has_ids && source.ids.size() != source.tokens.size())
    throw invalid_argument("its vocabulary must have one id for each token");
  for (std::size_t i = 0; i < source.tokens.size(); ++i)
    reading.tokens.add(
        {reading.has_ids ? source.ids[i] : static_cast<std::int64_t>(i), source.tokens[i]});
  put_in_order(reading.tokens, kind);
  return readings;
}

/// A reading of a vocabulary, and what is added to its ids. That is empty when it is not known.
struct PlacedTokens {
  VocabularyReading reading;
  std::optional<std::int64_t> offset;
};

PlacedTokens place_in_rows(const VocabularySource& source, const Entry& weight, std::int64_t rows,
                           const std::optional<std::string>& stated) {
  VocabularyReading reading = reading_for(readings_of(source, TokenIds::rows), rows, source.path);
  const std::int64_t spare = rows - reading.size();
  if (spare < 0) {
    throw invalid_argument(
        "it has {}, but its vocabulary needs {}. The first token is {}, and the last {}",
        counted(rows, "row"), reading.size(), in_quotes(reading.tokens.front().text),
        in_quotes(reading.tokens.back().text));
  }
  if (!stated && !reading.has_ids && !fits_length(reading, rows))
    return {std::move(reading), std::nullopt};
  const std::optional<std::int64_t> offset =
      stated ? stated_offset(*stated, spare, reading, source.path)
      : axis_of(weight, 0).kind == Axis::Kind::tokens ? 0
                                                      : rows_before_tokens(weight, reading, spare);
  return {std::move(reading), offset};
}

/// A key-value table has no length that could tell readings apart, or show where a list starts.
PlacedTokens place_among_keys(const VocabularySource& source,
                              const std::optional<std::string>& stated) {
  std::vector<VocabularyReading> readings = readings_of(source, TokenIds::keys);
  if (readings.size() > 1) {
    throw invalid_argument(
        "its vocabulary may have {}, or {}. Give it the header `token,id` and those two columns",
        readings[0].reading, readings[1].reading);
  }
  std::optional<std::int64_t> offset;
  if (stated) offset = stated_offset(*stated, most_token_rows, readings[0], source.path);
  if (readings[0].has_ids) offset = 0;
  return {std::move(readings[0]), offset};
}

Concern offset_concern(const Table& table) {
  const auto offset_flag = [&](int rows) {
    return std::vector{"--vocab-offset " +
                       shell_word(formatted("{}={}", escape_glob(table.name), rows))};
  };
  if (!table.ids) {
    return {{"vocabulary", {table.name}, std::string(unplaced_tokens_message)},
            offset_options(offset_flag(0), offset_flag(1))};
  }
  return {
      {"vocabulary",
       {table.name},
       "this is a key-value table, and its vocabulary does not give the tokens' ids"},
      {{offset_flag(0), "the ids count the tokens from 0"}, {offset_flag(1), "they count from 1"}}};
}

}  // namespace

Vocabularies::Vocabularies(const Selection& selection, std::span<const Variable> variables)
    : sources_(selection.vocabularies),
      offsets_(selection.vocabulary_offsets, variables, "--vocab-offset") {
  if (sources_.empty() && !selection.vocabulary_offsets.empty())
    throw invalid_argument("--vocab-offset needs a --vocab");
}

std::optional<Vocabulary> Vocabularies::vocabulary_of(const Table& table, const Variable& variable,
                                                      std::vector<Concern>& concerns) const {
  const auto latest_first = std::views::reverse(sources_);
  const auto source = std::ranges::find_if(
      latest_first, [&](const VocabularySource& one) { return variable.is_matched_by(one.glob); });
  if (source == latest_first.end()) return vocabulary_in_model(table, variable, concerns);
  if (table.ids && table.ids->dtype() == DType::string)
    throw invalid_argument("its keys are strings already, so it takes no --vocab");
  return within_file(source->path, [&] {
    const std::optional<std::string> stated = offsets_.value_for(variable);
    const auto [reading, offset] =
        table.ids ? place_among_keys(*source, stated)
                  : place_in_rows(*source, *variable.first_values(), table.rows.shape()[0], stated);
    if (const std::optional<std::string_view> token = repeated_token(reading.tokens))
      throw invalid_argument("its vocabulary has the token {} twice", in_quotes(*token));
    // Readers ask in UTF-8, so they would never find such a token of a file.
    const std::optional<std::string_view> stray = reading.tokens.in_other_encoding();
    if (!source->path.empty() && stray) {
      throw invalid_argument(
          "its vocabulary is not in UTF-8, as the token {} shows. Save it as UTF-8",
          in_quotes(*stray));
    }
    if (!offset) concerns.push_back(offset_concern(table));
    return as_vocabulary(reading.tokens, offset.value_or(0));
  });
}

}  // namespace tensorgraft::embeddings
