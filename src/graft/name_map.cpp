#include "graft/name_map.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/tensorflow/object_key.h"
#include "io/path.h"
#include "io/text_file.h"
#include "tensor/lookup.h"

namespace tensorgraft {
namespace {

/// The entry that a name means, as a checkpoint or as a graph spells it.
const Entry* find_spelled(const Checkpoint& checkpoint, std::string_view name) {
  const std::string variable(without_output_number(name));
  for (const std::string& spelling : {std::string(name), variable, without_part_segments(variable),
                                      variable + std::string(tensorflow::variable_suffix)}) {
    const Entry* entry = checkpoint.find(spelling);
    if (entry != nullptr && !is_bookkeeping(*entry)) return entry;
  }
  return nullptr;
}

/// Which column the header of a table gives to the target, if the line is a header.
std::optional<std::size_t> target_column(const WordLine& line) {
  const auto is_one_of = [](std::string word, std::initializer_list<std::string_view> titles) {
    word = lowercase(word);
    std::ranges::replace(word, ' ', '_');
    if (word.ends_with("_name")) word.resize(word.size() - 5);
    return std::ranges::count(titles, word) > 0;
  };
  for (const std::size_t column : {0, 1}) {
    if (line.words.size() == 2 && is_one_of(line.words[column], {"target", "new", "to", "model"}) &&
        is_one_of(line.words[1 - column], {"source", "old", "from", "checkpoint", "ckpt"})) {
      return column;
    }
  }
  return std::nullopt;
}

/// A spreadsheet parts its two columns with a comma or a semicolon.
std::vector<WordLine> split_columns(std::string_view text, const std::string& file) {
  const auto has_two_words = [](const WordLine& line) { return line.words.size() == 2; };
  std::vector<WordLine> cells = split_word_lines(text, file, ",;");
  return std::ranges::all_of(cells, has_two_words) ? cells : split_word_lines(text, file);
}

}  // namespace

std::string_view without_output_number(std::string_view name) {
  const auto [stem, number] = split_trailing_number(name);
  return !number.empty() && stem.ends_with(':') ? stem.substr(0, stem.size() - 1) : name;
}

std::string without_part_segments(std::string_view name) {
  std::vector<std::string> kept;
  for (const std::string_view segment : split(name, '/')) {
    const auto [stem, number] = split_trailing_number(segment);
    if (kept.empty() || stem != "part_" || number.empty()) kept.emplace_back(segment);
  }
  return joined(kept, "/");
}

std::vector<NamePair> read_name_map(const std::string& path) {
  if (!Path(path).is_file()) throw not_found("there is no such map file").in_file(path);
  std::vector<WordLine> lines = split_columns(read_text(*Path(path).open()), path);
  const std::optional<std::size_t> header = lines.empty() ? std::nullopt : target_column(lines[0]);
  const std::size_t target = header.value_or(0);
  std::vector<NamePair> pairs;
  for (WordLine& line : std::span(lines).subspan(header ? 1 : 0)) {
    if (line.words.size() != 2) {
      throw invalid_argument(
          "a line of a map is `target_name source_name`, but this one has {}. "
          "Put quotes around a name with spaces",
          counted(line.words.size(), "word"))
          .in_file(line.location);
    }
    pairs.push_back({std::move(line.words[target]), std::move(line.words[1 - target]),
                     std::move(line.location)});
  }
  return pairs;
}

ResolvedMap resolve_map(std::span<const NamePair> pairs, const Checkpoint& source,
                        const Checkpoint& target) {
  ResolvedMap resolved;
  for (const NamePair& pair : pairs) {
    const Entry* to = find_spelled(target, pair.target);
    const Entry* from = find_spelled(source, pair.source);
    if (to == nullptr || from == nullptr) {
      const std::string& name = to == nullptr ? pair.target : pair.source;
      const bool reversed = find_spelled(source, pair.target) != nullptr &&
                            find_spelled(target, pair.source) != nullptr;
      throw not_found("the {} has no tensor {}",
                      to == nullptr ? "target" : "source, after any edits,", in_quotes(name))
          .with_hint(reversed ? "The map seems to be the wrong way round: a line is `target_name "
                                "source_name`"
                              : hint_for_name(to == nullptr ? target : source, name))
          .in_file(pair.location);
    }
    const Entry* earlier = resolved.emplace(to, from).first->second;
    if (earlier != from) {
      throw invalid_argument("{} is mapped to both {} and {}", in_quotes(to->name),
                             in_quotes(earlier->name), in_quotes(from->name))
          .in_file(pair.location);
    }
  }
  return resolved;
}

}  // namespace tensorgraft
