#include "formats/rank_files.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/facts.h"

namespace tensorgraft {
namespace {

/// The name that the file of `rank` would have, going by that of another.
std::string name_like(const RankNames::value_type& other, std::int64_t rank) {
  constexpr std::string_view digits = "0123456789";
  const std::string& name = other.second;
  const std::size_t word = name.find("rank");
  const std::size_t start = name.find_first_of(digits, word == std::string::npos ? 0 : word);
  const std::size_t end = std::min(name.find_first_not_of(digits, start), name.size());
  const std::string number = std::to_string(rank);
  const std::size_t width = name[start] == '0' ? end - start : 0;
  return name.substr(0, start) + std::string(width - std::min(width, number.size()), '0') + number +
         name.substr(end);
}

}  // namespace

std::optional<Shape> numbers_in(std::string_view name, std::string_view pattern) {
  constexpr std::size_t most_digits = 15;
  Shape numbers;
  for (const char wanted : pattern) {
    const auto digits =
        static_cast<std::size_t>(std::ranges::find_if_not(name, is_digit) - name.begin());
    if (wanted == '#' ? digits == 0 || digits > most_digits : !name.starts_with(wanted))
      return std::nullopt;
    if (wanted == '#')
      numbers.push_back(
          static_cast<std::int64_t>(parse_unsigned(name.substr(0, digits)).value_or(0)));
    name.remove_prefix(wanted == '#' ? digits : 1);
  }
  return name.empty() ? std::optional(numbers) : std::nullopt;
}

RankNames ranks_among(std::span<const std::string> names, std::string_view pattern) {
  RankNames found;
  for (const std::string& name : names) {
    if (const std::optional<Shape> numbers = numbers_in(name, pattern))
      found.emplace(numbers->front(), name);
  }
  return found;
}

std::optional<Error> missing_ranks(const RankNames& names, std::int64_t count) {
  if (count < 1 || count > limits::ranks)
    return limit_exceeded("a run of {} ranks is outside the limit of {}", count, limits::ranks);
  if (const auto& [rank, name] = *names.rbegin(); rank >= count) {
    return data_loss("the run had {}, so {} is left from another. Move it away",
                     counted(count, "rank"), in_quotes(name));
  }
  std::vector<std::string> missing;
  for (std::int64_t rank = 0; rank < count; ++rank) {
    if (!names.contains(rank)) missing.push_back(name_like(*names.begin(), rank));
  }
  if (missing.empty()) return std::nullopt;
  return not_found("{} of its {} ranks {} missing: {}. Gather the files of all ranks",
                   missing.size(), count, missing.size() == 1 ? "is" : "are", some_of(missing));
}

Contents joined_model(const Pieces& pieces, const Path& folder, std::string_view kind,
                      std::int64_t ranks, Damage& damage) {
  return {pieces.joined(folder.text(), damage),
          {.format = std::string(ranks_format_name),
           .description = formatted("{}, {}", kind, counted(ranks, "rank")),
           .path = folder.text()}};
}

void note_one_rank(Contents& contents, std::string_view kind, std::string_view rest) {
  contents.traits.notes.push_back(formatted(
      "this is one rank's file of {}, not the model. For that, give the folder that has {}", kind,
      rest));
}

void mark_as_piece(Entry& entry) {
  change_facts(entry, [](Facts& facts) { facts.is_piece = true; });
}

}  // namespace tensorgraft
