#include "graft/indices/tokenizer.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "codec/json.h"

namespace tensorgraft {
namespace {

constexpr auto vocabulary_names =
    std::to_array<std::string_view>({"tokenizer.json", "vocab.json", "vocab.txt"});
constexpr std::string_view added_tokens_name = "added_tokens.json";

bool have_same_bytes(const Path& a, const Path& b) {
  if (!a.is_file() || !b.is_file()) return a.is_file() == b.is_file();
  const SourcePtr one = a.open();
  const SourcePtr other = b.open();
  constexpr std::uint64_t step = 256 << 10;
  for (std::uint64_t at = 0; one->size() == other->size() && at < one->size(); at += step) {
    const std::uint64_t size = std::min(step, one->size() - at);
    if (one->read_string(at, size) != other->read_string(at, size)) return false;
  }
  return one->size() == other->size();
}

}  // namespace

std::optional<Path> vocabulary_in(const Path& folder) {
  for (const std::string_view name : vocabulary_names) {
    if (folder.child(name).is_file()) return folder.child(name);
  }
  return std::nullopt;
}

VocabularyReading read_tokenizer(const Path& file) {
  VocabularyReading vocabulary = std::move(read_vocabulary(file).front());
  const Path added = file.sibling(added_tokens_name);
  if (file.name() == vocabulary_names[0] || !added.is_file()) return vocabulary;
  const Json tokens = within_file(added.text(), [&] { return Json::read_file(*added.open()); });
  for (const Json& token : tokens.object()) {
    if (token.integer() >= vocabulary.tokens[0].id && token.integer() < most_token_rows)
      vocabulary.tokens.add({token.integer(), token.key()});
  }
  vocabulary.tokens.sort();
  return vocabulary;
}

bool are_same_tokenizer(const Path& a, const Path& b) {
  return have_same_bytes(a, b) &&
         have_same_bytes(a.sibling(added_tokens_name), b.sibling(added_tokens_name));
}

}  // namespace tensorgraft
