#include "edit/rules_file.h"

#include "base/errors.h"
#include "base/text.h"
#include "base/url.h"
#include "codec/text_file.h"
#include "edit/verbs.h"
#include "formats/hub_cache.h"
#include "formats/reader.h"

namespace tensorgraft {
namespace {

/// A line pasted from a command still has its dashes, and perhaps `=` and a final backslash.
void remove_command_syntax(std::vector<std::string>& words) {
  if (words.back() == "\\") words.pop_back();
  const std::string flag = words[0].substr(2);
  const std::size_t equals = flag.find('=');
  words[0] = flag.substr(0, equals);
  if (equals != std::string::npos) words.insert(words.begin() + 1, flag.substr(equals + 1));
}

/// A rules file gives paths from its own folder. A model id stays as it is.
std::string seen_from(const Path& rules, const std::string& given) {
  if (is_url(given)) return given;
  const Path beside = rules.sibling(given);
  const bool is_id = !given.empty() && !beside.exists() && !is_checkpoint_prefix(beside) &&
                     hub_cache::find(Path(given));
  return is_id ? given : beside.text();
}

}  // namespace

std::vector<Edit> read_rules(const Path& path) {
  if (path.is_directory()) throw invalid_argument("it is a directory").in_file(path.text());
  std::vector<Edit> edits;
  const std::string text = read_text(*path.open());
  for (WordLine& line : split_word_lines(text, path.text())) {
    if (line.words[0].starts_with("--")) remove_command_syntax(line.words);
    Edit edit{lowercase(line.words[0]),
              {line.words.begin() + 1, line.words.end()},
              std::move(line.location)};
    if (has_path(edit)) edit.arguments[0] = seen_from(path, edit.arguments[0]);
    edits.push_back(std::move(edit));
  }
  // `match` and `port` say so when the names agree as they are.
  const bool needs_none = contains(text, ", with 0 rules.") && !contains(text, "Undecided:");
  if (edits.empty() && !needs_none) {
    throw invalid_argument("it holds no edits. Check the step that wrote it, or leave --rules out")
        .in_file(path.text());
  }
  return edits;
}

}  // namespace tensorgraft
