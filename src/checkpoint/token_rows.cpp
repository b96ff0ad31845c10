#include "checkpoint/token_rows.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"

namespace tensorgraft {
namespace {

bool lists_the_unknown_token(const VocabularyReading& vocabulary) {
  return std::ranges::any_of(vocabulary.tokens.texts().all(), [](std::string_view token) {
    return token.size() == 5 && is_among(lowercase(token), std::array<std::string_view, 4>{
                                                               "[unk]", "<unk>", "[oov]", "<oov>"});
  });
}

}  // namespace

bool fits_length(const VocabularyReading& vocabulary, std::int64_t length) {
  constexpr std::int64_t most_padding = 256;
  const std::int64_t spare = length - vocabulary.size();
  return spare >= 0 && spare <= std::max(most_padding, 2 * vocabulary.size());
}

const VocabularyReading& reading_for(std::span<const VocabularyReading> readings,
                                     std::int64_t length, const std::string& path) {
  const VocabularyReading* chosen = nullptr;
  for (const VocabularyReading& reading : readings) {
    if (!fits_length(reading, length)) continue;
    if (chosen != nullptr) {
      throw invalid_argument(
          "it may have {}, or {}: both fit a table of {}. Give it the header `token,row` and "
          "those two columns, or list the tokens alone with no header",
          chosen->reading, reading.reading, counted(length, "row"))
          .in_file(path);
    }
    chosen = &reading;
  }
  return chosen != nullptr ? *chosen : readings.front();
}

std::optional<std::int64_t> rows_before_tokens(const Entry& table,
                                               const VocabularyReading& vocabulary,
                                               std::int64_t spare) {
  if (spare <= 0 || vocabulary.has_ids || lists_the_unknown_token(vocabulary)) return 0;
  const std::string_view path = variable_path(table.name);
  if (!facts_of(table).label.empty() || path.ends_with("/embeddings") ||
      path.ends_with("/_embeddings"))
    return spare == 1 ? std::optional<std::int64_t>(1) : std::nullopt;
  const bool is_named_by_graph = path == table.name && contains(path, "/");
  return is_named_by_graph ? std::optional<std::int64_t>(0) : std::nullopt;
}

std::int64_t stated_offset(std::string_view text, std::int64_t spare,
                           const VocabularyReading& vocabulary, const std::string& path) {
  const std::optional<std::uint64_t> rows = parse_unsigned(text);
  if (!rows)
    throw invalid_argument("--vocab-offset takes a number of rows, not {}", in_quotes(text));
  if (std::cmp_less_equal(*rows, spare)) return static_cast<std::int64_t>(*rows);
  if (*rows == 0 || vocabulary.has_ids || lists_the_unknown_token(vocabulary)) return 0;
  throw invalid_argument(
      "--vocab-offset is {}, but the table has only {} more than this vocabulary", *rows,
      counted(std::max<std::int64_t>(spare, 0), "row"))
      .in_file(path);
}

std::vector<Choice::Option> offset_options(std::vector<std::string> none,
                                           std::vector<std::string> one) {
  return {{std::move(none), "they all come after the last token"},
          {std::move(one),
           "one comes before the first token, for padding or unknown ones; for more, give their "
           "number"}};
}

}  // namespace tensorgraft
