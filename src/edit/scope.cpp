// The text that all names which an edit matches start with.

#include <cctype>

#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "edit/verbs.h"

namespace tensorgraft {
namespace {

/// Knows only a `^` that is followed by words and escaped dots.
std::string start_of_matches(std::string_view regex) {
  if (!regex.starts_with('^') || contains(regex, "|")) return {};
  std::string start;
  for (regex.remove_prefix(1); !regex.empty(); regex.remove_prefix(1)) {
    if (regex.starts_with("\\.")) {
      regex.remove_prefix(1);
    } else if (std::isalnum(static_cast<unsigned char>(regex[0])) == 0 && regex[0] != '_' &&
               regex[0] != '/') {
      break;
    }
    start += regex[0];
  }
  // What follows may make the last character optional.
  if (!start.empty() && !regex.empty() && regex != "$") start.pop_back();
  return start;
}

}  // namespace

std::string prefix_of(Scope scope, const EditCall& call) {
  if (scope == Scope::all || (scope == Scope::shapes && call.editor.has_positional_state()))
    return {};
  const std::string& text = call.arguments[0];
  if (scope == Scope::regex) return start_of_matches(text);
  if (scope == Scope::node)
    return text.substr(0, text.size() - (text.ends_with(call.editor.separator()) ? 1 : 0));
  if (scope == Scope::cast)
    return std::string(contains(text, "=") ? literal_prefix(parent_of(text, '=')) : "");
  return std::string(literal_prefix(text));
}

}  // namespace tensorgraft
