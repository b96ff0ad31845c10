#include "embeddings/store/keys.h"

#include <charconv>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::size_t longest_number = 20;

std::string_view word_for(KeyKind kind) {
  if (kind == KeyKind::index) return "index";
  return kind == KeyKind::digests ? "digests" : "";
}

/// Removes `mark` from the start of `text`, if it is there.
bool take_mark(std::string_view& text, std::string_view mark) {
  if (!text.starts_with(mark)) return false;
  text.remove_prefix(mark.size());
  return true;
}

/// Removes the text up to the first colon, and that colon. Without one, all is removed.
std::string_view take_field(std::string_view& text) {
  const std::string_view field = text.substr(0, text.find(':'));
  text.remove_prefix(std::min(text.size(), field.size() + 1));
  return field;
}

}  // namespace

KeyNames::KeyNames(std::string_view prefix, std::string_view version, std::size_t table,
                   KeyKind kind)
    : key_(formatted("{}:{}:{}{}:{}", prefix, version, word_for(kind), table,
                     kind == KeyKind::block ? "b" : "")),
      stem_size_(key_.size()) {}

std::string_view KeyNames::operator()(std::int64_t number) {
  key_.resize(stem_size_ + longest_number);
  return {key_.data(), std::to_chars(&key_[stem_size_], key_.data() + key_.size(), number).ptr};
}

std::string_view KeyNames::operator()(const RowIds& ids, std::size_t i) {
  if (ids.tokens.empty()) return (*this)(ids.numbers[i]);
  return key_.erase(stem_size_).append("=").append(ids.tokens[i]);
}

std::optional<ParsedKey> parse_key(std::string_view key, std::string_view prefix) {
  std::string_view rest = below(key, prefix, ':').value_or("");
  ParsedKey parsed{key, take_field(rest)};
  std::string_view table = take_field(rest);
  for (const KeyKind kind : {KeyKind::index, KeyKind::digests}) {
    if (take_mark(table, word_for(kind))) parsed.kind = kind;
  }
  const std::optional<std::uint64_t> id = parse_unsigned(table);
  if (!id) return std::nullopt;
  parsed.table = *id;
  if (parsed.kind == KeyKind::row && take_mark(rest, "=")) {
    parsed.token = rest;
    return parsed;
  }
  if (parsed.kind == KeyKind::row && take_mark(rest, "b")) parsed.kind = KeyKind::block;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), parsed.number);
  if (error != std::errc() || end != rest.data() + rest.size()) return std::nullopt;
  return parsed;
}

}  // namespace tensorgraft::embeddings
