#include "graft/vocabulary.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "base/errors.h"
#include "base/text.h"
#include "graft/vocabulary_file.h"

namespace tensorgraft {

TokenMoves::TokenMoves(const std::string& old_path, const std::string& new_path) {
  const std::vector<Token> old_tokens = read_vocabulary(Path(old_path));
  const std::vector<Token> new_tokens = read_vocabulary(Path(new_path));
  old_size_ = old_tokens.back().id + 1;
  new_size_ = new_tokens.back().id + 1;
  // A token that is listed several times has its ids last to first, and they are taken in turn.
  std::unordered_map<std::string_view, std::vector<std::int64_t>> old_ids(old_tokens.size());
  for (const Token& token : std::views::reverse(old_tokens))
    old_ids[token.text].push_back(token.id);
  for (const Token& token : new_tokens) {
    const auto ids = old_ids.find(token.text);
    if (ids == old_ids.end() || (!moves_.empty() && moves_.back().first == token.id)) continue;
    moves_.emplace_back(token.id, ids->second.back());
    if (ids->second.size() > 1) ids->second.pop_back();
  }
  if (moves_.empty()) {
    throw invalid_argument("{} and {} have no token in common. They begin with {} and {}",
                           in_quotes(old_path), in_quotes(new_path),
                           in_quotes(old_tokens[0].text.substr(0, 60)),
                           in_quotes(new_tokens[0].text.substr(0, 60)));
  }
}

std::vector<std::int64_t> TokenMoves::old_rows(std::int64_t count) const {
  if (count > most_token_rows)
    throw limit_exceeded("{} are too many to move by token", counted(count, "row"));
  std::vector<std::int64_t> rows(count, -1);
  for (const auto& [new_id, old_id] : moves_) rows[new_id] = old_id;
  return rows;
}

std::optional<std::size_t> TokenMoves::axis_in(const Shape& from, const Shape& to,
                                               bool may_resize) const {
  std::optional<std::size_t> best;
  constexpr std::int64_t most_padding = 256;
  std::int64_t least_spare = most_token_rows;
  for (std::size_t axis = 0; from.size() == to.size() && axis < from.size(); ++axis) {
    if (from[axis] < old_size_ || to[axis] < new_size_) continue;
    Shape moved = from;
    moved[axis] = to[axis];
    // An axis that the vocabularies neither fill nor change is more likely a width, unless first.
    const std::int64_t spare = (from[axis] - old_size_) + (to[axis] - new_size_);
    const bool is_width = axis > 0 && spare > 0 && from[axis] == to[axis];
    const bool is_too_long = spare > std::max(most_padding, 2 * (old_size_ + new_size_));
    if ((moved != to && !may_resize) || is_too_long || spare >= least_spare) continue;
    // A width that fits better than the first axis leaves it open which has the tokens.
    best = is_width ? std::nullopt : std::optional(axis);
    least_spare = spare;
  }
  return best;
}

}  // namespace tensorgraft
