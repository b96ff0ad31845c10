#include "formats/tensorflow/state_file.h"

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/text_file.h"

namespace tensorgraft::tensorflow {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(text) {}

  bool done() { return peek() == 0 && rest_.empty(); }

  /// `name: value` or `name: [value, ...]`.
  std::pair<std::string, std::vector<std::string>> field() {
    std::string name = word();
    if (!accept(':')) throw error("a field, such as model_checkpoint_path: \"model.ckpt\"");
    std::vector<std::string> values;
    if (accept('[')) {
      while (!accept(']')) {
        values.push_back(value());
        accept(',');
      }
    } else {
      values.push_back(value());
    }
    if (!accept(',')) accept(';');
    return {std::move(name), std::move(values)};
  }

 private:
  Error error(std::string_view expected) const {
    const auto line = 1 + std::count(text_.data(), rest_.data(), '\n');
    return data_loss("line {} of the state file should have {}", line, expected);
  }

  /// The next character that is not space or comment.
  char peek() {
    for (;;) {
      rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n\f\v"), rest_.size()));
      if (!rest_.starts_with('#')) return rest_.empty() ? '\0' : rest_[0];
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    }
  }

  bool accept(char c) {
    if (peek() != c) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string word() {
    peek();
    const std::size_t end = std::min(rest_.find_first_of(" \t\n:,;[]#\"'"), rest_.size());
    if (end == 0) throw error("a name or a value");
    return std::string(std::exchange(rest_, rest_.substr(end)).substr(0, end));
  }

  std::string value() {
    if (peek() != '"' && peek() != '\'') return word();
    std::string text;
    while (peek() == '"' || peek() == '\'') text += string();
    return text;
  }

  std::string string() {
    const char quote = take();
    std::string text;
    for (char c = 0; (c = take()) != quote;) text += c == '\\' ? escape() : std::string(1, c);
    return text;
  }

  char take() {
    if (rest_.empty() || rest_[0] == '\n') throw error("a closing quote");
    return std::exchange(rest_, rest_.substr(1))[0];
  }

  std::string escape() {
    const bool hex = rest_.starts_with('x');
    const std::string_view digits = rest_.substr(hex ? 1 : 0, hex ? 2 : 3);
    unsigned code = 0;
    const auto parsed =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, hex ? 16 : 8);
    if (parsed.ec == std::errc()) {
      rest_.remove_prefix(parsed.ptr - rest_.data());
      return {static_cast<char>(code)};
    }
    const char c = take();
    const std::size_t known = std::string_view("abfnrtv\\'\"?").find(c);
    if (known == std::string_view::npos) return {'\\', c};
    return {"\a\b\f\n\r\t\v\\'\"?"[known]};
  }

  std::string_view text_;
  std::string_view rest_;
};

/// The last component of a path, which may come from Windows.
std::string base_name_of(const std::string& path) {
  return path.substr(path.find_last_of("/\\") + 1);
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\') literal += '\\';
    literal += byte < 0x20 || byte >= 0x7f ? formatted("\\{:03o}", byte) : std::string(1, c);
  }
  return literal + '"';
}

}  // namespace

bool StateFile::recognise(std::string_view head) {
  const std::string text = decode_text(head);
  return std::ranges::any_of(split(text, '\n'), [](std::string_view line) {
    return trimmed(line).starts_with("model_checkpoint_path");
  });
}

StateFile StateFile::read(const Source& source) {
  const std::string text = read_text(source);
  StateFile state;
  for (Parser parser(text); !parser.done();) {
    const auto [name, values] = parser.field();
    for (const std::string& value : values) {
      if (name == "model_checkpoint_path") state.latest = value;
      if (name == "all_model_checkpoint_paths") state.all.push_back(value);
      if (name == "all_model_checkpoint_timestamps") state.timestamps.push_back(value);
      if (name == "last_preserved_timestamp") state.last_preserved_timestamp = value;
    }
  }
  if (state.latest.empty()) {
    throw data_loss("the state file names no model_checkpoint_path. Give a checkpoint's own path");
  }
  if (state.latest.size() > limits::name_bytes) {
    throw limit_exceeded("the state file's path is longer than {} bytes", limits::name_bytes);
  }
  return state;
}

std::vector<std::string> StateFile::names() const {
  std::vector<std::string> names{base_name_of(latest)};
  for (const std::string& path : all) names.push_back(base_name_of(path));
  return names;
}

void StateFile::record(const std::string& name) {
  if (timestamps.size() != all.size()) timestamps.clear();
  // The newest time is repeated rather than the clock read, so that equal inputs give equal bytes.
  if (!timestamps.empty()) timestamps.push_back(timestamps.back());
  for (std::size_t i = all.size(); i-- > 0;) {
    // Another spelling of the same files would make a CheckpointManager delete them as old.
    if (base_name_of(all[i]) != name) continue;
    all.erase(all.begin() + static_cast<std::ptrdiff_t>(i));
    if (!timestamps.empty()) timestamps.erase(timestamps.begin() + static_cast<std::ptrdiff_t>(i));
  }
  all.push_back(latest = name);
}

std::string StateFile::text() const {
  std::string text = formatted("model_checkpoint_path: {}\n", string_literal(latest));
  for (const std::string& path : all) {
    text += formatted("all_model_checkpoint_paths: {}\n", string_literal(path));
  }
  for (const std::string& time : timestamps) {
    text += formatted("all_model_checkpoint_timestamps: {}\n", time);
  }
  if (!last_preserved_timestamp.empty()) {
    text += formatted("last_preserved_timestamp: {}\n", last_preserved_timestamp);
  }
  return text;
}

}  // namespace tensorgraft::tensorflow
