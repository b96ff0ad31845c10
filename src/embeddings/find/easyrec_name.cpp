#include "embeddings/find/easyrec_name.h"

#include <limits>
#include <vector>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

/// `text` with every occurrence of `unwanted` removed in one pass, like Python's str.replace.
std::string without(std::string_view text, std::string_view unwanted) {
  std::string kept;
  for (std::size_t at = 0; (at = text.find(unwanted)) != std::string_view::npos;) {
    kept += text.substr(0, at);
    text.remove_prefix(at + unwanted.size());
  }
  return kept += text;
}

/// Parses ASCII like Python's int(): outer spaces, a sign, and single underscores between digits.
std::optional<std::int64_t> python_integer(std::string_view text) {
  text = trimmed(text);
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (text.starts_with('_') || text.ends_with('_') || contains(text, "__")) return std::nullopt;
  const std::optional<std::uint64_t> number = parse_unsigned(without(text, "_"));
  if (!number || *number > std::numeric_limits<std::int64_t>::max()) return std::nullopt;
  return static_cast<std::int64_t>(*number) * (negative ? -1 : 1);
}

/// Each output of an op after the first is a separate table, named `table_N`.
std::string with_output(const std::string& table, std::string_view output) {
  return output == "0" ? table : formatted("{}_{}", table, output);
}

}  // namespace

std::optional<EmbedName> normalised_embed_name(std::string_view name) {
  const std::vector<std::string_view> segments = split(name, '/');
  const auto before = [&](std::size_t i) {
    return std::string(name.begin(), segments[i].begin() - 1);
  };

  for (std::size_t i = 1; i < segments.size(); ++i) {
    if (segments[i].starts_with("embedding_weights:")) {
      return EmbedName{with_output(before(i), without(segments[i], "embedding_weights:")), 0};
    }
    if (i > 2 && segments[i - 1] == "embedding_weights" && segments[i].starts_with("part_")) {
      const std::string numbers = without(segments[i], "part_");
      const std::vector<std::string_view> fields = split(numbers, ':');
      const std::optional<std::int64_t> part = python_integer(fields[0]);
      if (!part) {
        throw invalid_argument("{} in {} is no part number", in_quotes(fields[0]), in_quotes(name));
      }
      return EmbedName{with_output(before(i - 1), fields.size() > 1 ? fields[1] : "0"), *part};
    }
  }
  for (std::size_t i = 1; i < segments.size(); ++i) {
    if (segments[i].ends_with("_embedding_weights") ||
        contains(segments[i], "_embedding_weights_")) {
      return EmbedName{before(i), 0};
    }
  }
  for (std::size_t i = 1; i < segments.size(); ++i) {
    if (segments[i] == "embedding_weights") return EmbedName{before(i), 0};
  }
  return std::nullopt;
}

}  // namespace tensorgraft
